#include "base/log.h"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace tenon::log {
namespace {

using testing::EndsWith;
using testing::MatchesRegex;

std::string logged(bool json, Level level, std::string_view message, const std::vector<Field>& fields = {}) {
  configure(Level::kInfo, json);
  testing::internal::CaptureStderr();
  write(level, message, fields);
  configure(Level::kInfo, false);
  return testing::internal::GetCapturedStderr();
}

TEST(Log, TextHasTimeLevelMessageAndFields) {
  EXPECT_THAT(logged(false, Level::kWarning, "Café \"a\""),
              MatchesRegex("[0-9-]{10} [0-9:.]{12} warning Café \"a\"\n"));
  EXPECT_THAT(logged(false, Level::kInfo, "Done", {{"id", "a-1"}, {"n", 2}, {"s", 0.12345}, {"none", ""}}),
              EndsWith(" info Done id=a-1 n=2 s=0.123 none=\"\"\n"));
}

TEST(Log, TextCannotBeMadeToForgeALineOrAField) {
  EXPECT_THAT(logged(false, Level::kInfo, "a\r\nb\x1b\x7f\u0085\u2028", {{"id", "x status=200\n"}}),
              EndsWith(R"( a\r\nb\u001b\u007f\u0085\u2028 id="x status=200\n")"
                       "\n"));
}

TEST(Log, JsonIsOneValidObjectWhateverTheBytes) {
  const std::string line =
      logged(true, Level::kError, "a\n\"é\xff", {{"id", "7"}, {"n", 7}, {"ok", true}, {"s", std::nan("")}});
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  auto object = nlohmann::json::parse(line);
  EXPECT_THAT(object["time"].get<std::string>(), MatchesRegex("[0-9-]{10}T[0-9:.]{12}Z"));
  object.erase("time");
  EXPECT_EQ(object, R"({"level":"error","message":"a\n\"é\ufffd","id":"7","n":7,"ok":true,"s":null})"_json);
}

TEST(Log, LevelsBelowTheLeastAreLeftOut) {
  EXPECT_EQ(logged(false, Level::kDebug, "hidden"), "");
  configure(Level::kDebug, false);
  testing::internal::CaptureStderr();
  debug("shown {}", 1);
  configure(Level::kInfo, false);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), EndsWith(" debug shown 1\n"));
}

}  // namespace
}  // namespace tenon::log
