#include "frontend/stop_strings.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/property.h"

namespace tenon {
namespace {

using Strings = std::vector<std::string>;

// What was shown after each piece, with the stop string in brackets if one ended the text.
Strings scan(const Strings& stops, const Strings& pieces, bool keep = false) {
  const StopStrings prepared(stops, keep);
  StopScanner scanner(prepared);
  Strings shown;
  for (const std::string& piece : pieces) {
    if (const std::string* stop = scanner.push(piece, true, shown.emplace_back())) {
      shown.back() += "[" + *stop + "]";
      return shown;
    }
  }
  scanner.finish(shown.emplace_back());
  return shown;
}

TEST(StopStrings, HoldsBackOnlyWhatMayBeginAStop) {
  EXPECT_EQ(scan({"END"}, {"aE", "N", "x", "EN", "Dy"}), (Strings{"a", "", "ENx", "", "[END]"}));
}

TEST(StopStrings, ReleasesAnUnfinishedStopAtTheEnd) {
  EXPECT_EQ(scan({"END"}, {"aEN"}), (Strings{"a", "EN"}));
}

TEST(StopStrings, HoldsNothingBackWhenTheStopIsKept) {
  EXPECT_EQ(scan({"END"}, {"aEN", "Dy"}, true), (Strings{"aEN", "D[END]"}));
}

TEST(StopStrings, NeverSplitsACharacter) {
  // The two accented letters share their first byte.
  EXPECT_EQ(scan({"é!"}, {"è", "é", "?"}), (Strings{"è", "", "é?", ""}));
}

TEST(StopStrings, PassesStopsUntilArmedYetFindsOneThatBeganEarlier) {
  const StopStrings stops({"aa"}, false);
  StopScanner scanner(stops);
  std::string shown;
  EXPECT_EQ(scanner.push("xaa", false, shown), nullptr);
  EXPECT_NE(scanner.push("a", true, shown), nullptr);
  EXPECT_EQ(shown, "xa");
}

// The same rules, by trying every position.
Strings scan_slowly(Strings stops, const Strings& pieces, bool keep) {
  std::ranges::sort(stops, std::greater(), &std::string::size);
  std::string text;
  size_t sent = 0;
  Strings shown;
  for (const std::string& piece : pieces) {
    for (const char next : piece) {
      text += next;
      for (const std::string& stop : stops) {
        if (!text.ends_with(stop)) continue;
        shown.push_back(text.substr(sent, text.size() - sent - (keep ? 0 : stop.size())) + "[" + stop + "]");
        return shown;
      }
    }
    size_t safe = keep ? text.size() : sent;
    const auto begins_here = [&](const std::string& stop) { return stop.starts_with(text.substr(safe)); };
    while (safe < text.size() && std::ranges::none_of(stops, begins_here)) ++safe;
    shown.push_back(text.substr(sent, safe - sent));
    sent = safe;
  }
  shown.push_back(text.substr(sent));
  return shown;
}

Strings any_strings(int most, int shortest, int longest) {
  Strings strings(testing::pick(0, most));
  for (std::string& text : strings) {
    for (int left = testing::pick(shortest, longest); left > 0; --left) text += "ab"[testing::pick(0, 1)];
  }
  return strings;
}

TEST(StopStrings, AgreesWithTryingEveryPosition) {
  const auto property = [](bool keep) {
    const Strings stops = any_strings(3, 1, 7);
    const Strings pieces = any_strings(12, 0, 4);
    RC_ASSERT(scan(stops, pieces, keep) == scan_slowly(stops, pieces, keep));
  };
  testing::check_property(2000, property);
}

}  // namespace
}  // namespace tenon
