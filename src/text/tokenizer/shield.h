#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

// Keeps the spellings of some tokens text. It puts a mark inside each, which passes through a chat template,
// so that the tokenizer does not find the token. The tokenizer then drops the mark.
class Shield {
 public:
  // Two noncharacters, which Unicode sets aside for a program's own use.
  static constexpr std::string_view kMark = "\uFDD0\uFDEF";
  // As a template's repr() or JSON may print them.
  static constexpr std::string_view kEscapedMark = "\\ufdd0\\ufdef";

  Shield() = default;
  explicit Shield(std::vector<std::string> spellings);

  // The first `spared` spellings stay as they are, and so do those that follow them in a run. The start of
  // one at the end of the text is marked too, since the next text could complete it.
  std::string cover(std::string_view text, size_t spared = 0) const;

  // Covers what looks like a mark in a text that has none yet.
  static std::string keep_marks(std::string_view text);
  static std::string without_marks(std::string text);

 private:
  enum class Match { kNone, kStart, kWhole };
  // With its size.
  std::pair<Match, size_t> match_at_start_of(std::string_view text) const;

  std::vector<std::string> spellings_;  // sorted
  std::bitset<256> first_bytes_;
};

}  // namespace tenon
