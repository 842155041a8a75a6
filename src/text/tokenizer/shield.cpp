#include "text/tokenizer/shield.h"

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <span>

#include "text/tokenizer/utf8.h"

namespace tenon {
namespace {

using tokenization::first_character;

// Templates trim what they join.
std::string_view without_last_spaces(std::string_view text) {
  while (!text.empty()) {
    const tokenization::Character last = tokenization::last_character(text);
    // Python's strip() also takes the four separators among the control characters.
    if (!tokenization::is_white_space(last.code) && (last.code < 0x1c || last.code > 0x1f)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

}  // namespace

Shield::Shield(std::vector<std::string> spellings) : spellings_(std::move(spellings)) {
  std::erase(spellings_, "");
  std::ranges::sort(spellings_);
  for (const std::string& spelling : spellings_) first_bytes_.set(static_cast<uint8_t>(spelling.front()));
}

std::pair<Shield::Match, size_t> Shield::match_at_start_of(std::string_view text) const {
  std::span<const std::string> candidates = spellings_;
  for (size_t at = 0; at < text.size(); ++at) {
    candidates = std::ranges::equal_range(
        candidates, static_cast<uint8_t>(text[at]), {},
        [&](const std::string& spelling) { return static_cast<uint8_t>(spelling[at]); });
    if (candidates.empty()) return {Match::kNone, 0};
    if (candidates.front().size() == at + 1) return {Match::kWhole, at + 1};
  }
  return {Match::kStart, text.size()};
}

std::string Shield::cover(std::string_view text, size_t spared) const {
  const std::string_view trimmed = without_last_spaces(text);
  std::string covered;
  size_t done = 0;
  size_t end_of_spared = std::string_view::npos;
  for (size_t at = 0; at < trimmed.size(); ++at) {
    if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
    const auto [match, size] = match_at_start_of(trimmed.substr(at));
    if (match == Match::kNone) continue;
    if (match == Match::kWhole && (spared > 0 || at == end_of_spared)) {
      spared -= spared > 0 ? 1 : 0;
      end_of_spared = at + size;
      continue;
    }
    const size_t end = at + first_character(text.substr(at)).size;
    covered.append(text.substr(done, end - done)).append(kMark);
    done = end;
  }
  return covered.append(text.substr(done));
}

std::string Shield::keep_marks(std::string_view text) {
  std::string kept(text);
  for (const std::string_view mark : {kMark, kEscapedMark}) {
    const size_t first = first_character(mark).size;
    boost::replace_all(kept, mark, std::string(mark).insert(first, kMark));
  }
  return kept;
}

std::string Shield::without_marks(std::string text) {
  boost::erase_all(text, kMark);
  return text;
}

}  // namespace tenon
