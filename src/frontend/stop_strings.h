#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

// A request's stop strings, prepared for Knuth-Morris-Pratt matching and shared by its choices.
class StopStrings {
 public:
  // None may be empty. With `keep`, the text ends after the stop string instead of before it.
  StopStrings(const std::vector<std::string>& stops, bool keep);

 private:
  friend class StopScanner;

  struct Pattern {
    std::string text;
    // For each length of prefix, the longest shorter prefix that it ends with.
    std::vector<uint32_t> fallback;

    uint32_t advance(uint32_t matched, char next) const;
  };

  std::vector<Pattern> patterns_;
  bool keep_;
};

// Cuts a growing text at the first stop string to be completed (the longest, if several end together), so
// the result does not depend on how the text arrives. It holds back only what may yet begin a stop string.
class StopScanner {
 public:
  explicit StopScanner(const StopStrings& stops);

  // Appends to `out` what is now safe to show. Returns the stop string that `piece` completes, if any, and
  // the text is then over. Unless `armed`, completed stop strings pass as ordinary text.
  const std::string* push(std::string_view piece, bool armed, std::string& out);

  // The text ended for another reason: appends what was held back.
  void finish(std::string& out);

 private:
  const StopStrings* stops_;
  std::vector<uint32_t> matched_;  // for each pattern, how much of it the text ends with
  std::string held_;
};

}  // namespace tenon
