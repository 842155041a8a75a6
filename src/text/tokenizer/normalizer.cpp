#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "base/error.h"
#include "text/tokenizer/pattern.h"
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

std::string unicode_normal_form(std::string_view text, bool compatibility, bool compose) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  std::vector<Code> codes = decompose(text, compatibility);
  order_marks(codes);

  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : 0));
  std::string out;
  out.reserve(text.size());
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kHangulVowelOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, options);
    std::for_each_n(begin, count, [&](Code code) { append_character(code, out); });
    begin = end;
  }
  return out;
}

}  // namespace

Normalizer::Normalizer(const Field& field) {
  for (const Field& step : field.steps("normalizers")) {
    const std::string type = step["type"].string();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.emplace_back(
          [compatibility = type[2] == 'K', compose = type.back() == 'C'](std::string_view text) {
            return unicode_normal_form(text, compatibility, compose);
          });
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = step["prepend"].string()](std::string_view text) {
        return text.empty() ? std::string() : std::string(prefix).append(text);
      });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern::read(step["pattern"]), content = step["content"].string()](
                              std::string_view text) { return pattern.replace(text, content); });
    } else {
      step["type"].unsupported("NFC, NFD, NFKC, NFKD, Prepend, Replace, Sequence");
    }
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

}  // namespace tenon::tokenization
