#include "text/tokenizer/normal_form.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <tuple>
#include <vector>
#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

using Code = utf8proc_int32_t;

constexpr size_t kLongestDecomposition = 18;  // U+FDFA

// One before the first trailing Hangul consonant. utf8proc 2.8 swallows it after a syllable.
constexpr Code kHangulVowelOYae = 0x11A7;

int combining_class(Code code) { return utf8proc_get_property(code)->combining_class; }

std::vector<Code> decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes;
  codes.reserve(text.size());
  std::array<Code, kLongestDecomposition> parts{};
  while (!text.empty()) {
    const Character character = first_character(text);
    const auto count = utf8proc_decompose_char(static_cast<Code>(character.code), parts.data(), parts.size(),
                                               options, nullptr);
    TENON_ASSERT(count >= 0 && count <= std::ssize(parts));
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size);
  }
  return codes;
}

// utf8proc's own ordering is quadratic in the length of a run of marks.
void order_marks(std::span<Code> codes) {
  const auto is_mark = [](Code code) { return combining_class(code) != 0; };
  std::vector<std::tuple<int, size_t, Code>> marks;  // The position keeps marks of one class in order.
  for (auto run = codes.begin(); (run = std::find_if(run, codes.end(), is_mark)) != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    marks.clear();
    for (auto mark = run; mark != end; ++mark)
      marks.emplace_back(combining_class(*mark), marks.size(), *mark);
    std::ranges::sort(marks);
    for (const auto& mark : marks) *run++ = std::get<2>(mark);
  }
}

void append_normal_form(std::string_view text, bool compatibility, bool compose, std::string& out) {
  std::vector<Code> codes = decompose(text, compatibility);
  order_marks(codes);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : 0));
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kHangulVowelOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, options);
    std::for_each_n(begin, count, [&](Code code) { append_character(code, out); });
    begin = end;
  }
}

}  // namespace

// Nothing combines with an ASCII character that follows it, so only the runs between those are looked at.
std::string unicode_normal_form(std::string_view text, bool compatibility, bool compose) {
  std::string out;
  out.reserve(text.size());
  while (true) {
    const auto* const run = std::ranges::find_if_not(text, is_ascii);
    if (run == text.end()) return out.append(text);
    const size_t begin = std::max<size_t>(run - text.begin(), 1) - 1;
    const size_t end = std::find_if(run, text.end(), is_ascii) - text.begin();
    out += text.substr(0, begin);
    append_normal_form(text.substr(begin, end - begin), compatibility, compose, out);
    text.remove_prefix(end);
  }
}

}  // namespace tenon::tokenization
