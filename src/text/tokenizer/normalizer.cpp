#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/normal_form.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

using Step = Normalizer::Step;

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

// Calls write(code, out) for each character.
template <typename Write>
std::string rewrite(std::string_view text, const Write& write) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    write(code, out);
    text.remove_prefix(size);
  }
  return out;
}

std::string without(std::string_view text, bool (*is_removed)(char32_t)) {
  return rewrite(text, [&](char32_t code, std::string& out) {
    if (code < 0x80) return out.push_back(static_cast<char>(code));
    if (!is_removed(code)) append_character(code, out);
  });
}

std::string lowercase(std::string_view text) {
  return rewrite(text, [](char32_t code, std::string& out) {
    if (code < 0x80)
      return out.push_back(static_cast<char>(within(code, 'A', 'Z') ? code + ('a' - 'A') : code));
    append_character(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)), out);
    if (code == U'İ') append_character(U'\u0307', out);  // The one letter that becomes two characters.
  });
}

bool is_mark(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_MN && category(code) <= UTF8PROC_CATEGORY_ME;
}

// Three characters have changed their category since the tables that the tokenizers package uses.
bool is_nonspacing_mark(char32_t code) {
  return code == 0x1734 || (category(code) == UTF8PROC_CATEGORY_MN && !within(code, 0x1885, 0x1886));
}

bool is_unprintable(char32_t code) {
  if (code < 0x7F) return code < ' ' && code != '\t' && code != '\n' && code != '\r';
  const utf8proc_category_t kind = category(code);
  return code == 0xFFFD || kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
         kind == UTF8PROC_CATEGORY_CO;
}

// The tokenizers package begins the sixth range 256 characters later than Unicode does.
bool is_ideograph(char32_t code) {
  return within(code, 0x3400, 0x4DBF) || within(code, 0x4E00, 0x9FFF) || within(code, 0xF900, 0xFAFF) ||
         within(code, 0x20000, 0x2A6DF) || within(code, 0x2A700, 0x2B81F) || within(code, 0x2B920, 0x2CEAF) ||
         within(code, 0x2F800, 0x2FA1F);
}

void add_bert_steps(const Field& settings, std::vector<Step>& steps) {
  steps.emplace_back([clean = settings["clean_text"].boolean_or(true),
                      ideographs = settings["handle_chinese_chars"].boolean_or(true)](std::string_view text) {
    return rewrite(text, [&](char32_t code, std::string& out) {
      if (within(code, ' ', '~')) return out.push_back(static_cast<char>(code));
      if (clean && is_unprintable(code)) return;
      const bool stands_alone = ideographs && is_ideograph(code);
      if (stands_alone) out += ' ';
      append_character(clean && is_white_space(code) ? ' ' : code, out);
      if (stands_alone) out += ' ';
    });
  });
  const bool lower = settings["lowercase"].boolean_or(true);
  if (settings["strip_accents"].boolean_or(lower)) {
    steps.emplace_back([](std::string_view text) {
      if (std::ranges::all_of(text, is_ascii)) return std::string(text);
      return without(unicode_normal_form(text, /*compatibility=*/false, /*compose=*/false),
                     is_nonspacing_mark);
    });
  }
  if (lower) steps.emplace_back(lowercase);
}

// SentencePiece's clean-up for machine translation.
std::string clean_controls(std::string_view text) {
  return rewrite(text, [](char32_t code, std::string& out) {
    constexpr std::u32string_view kSpaces = U"\t\n\f\r\u1680\u2028\u2029\u2581\uFEFF\uFFFD";
    if (kSpaces.find(code) != std::u32string_view::npos || within(code, 0x200B, 0x200F))
      return out.push_back(' ');
    if (!within(code, 1, 0x1F) && code != 0x7F && code != 0x8F && code != 0x9F) append_character(code, out);
  });
}

Step strip(bool left, bool right) {
  return [left, right](std::string_view text) {
    if (left) text = without_leading_space(text);
    return std::string(right ? without_trailing_space(text) : text);
  };
}

}  // namespace

Normalizer::Normalizer(std::span<const Field> steps) {
  for (const Field& step : steps) add(step);
}

void Normalizer::add(const Field& step) {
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
  } else if (type == "BertNormalizer") {
    add_bert_steps(step, steps_);
  } else if (type == "Precompiled") {
    steps_.emplace_back([map = CharacterMap(step["precompiled_charsmap"])](std::string_view text) {
      return map.apply(text);
    });
  } else if (type == "Lowercase") {
    steps_.emplace_back(lowercase);
  } else if (type == "StripAccents") {
    steps_.emplace_back([](std::string_view text) { return without(text, is_mark); });
  } else if (type == "Strip") {
    steps_.push_back(strip(step["strip_left"].boolean(), step["strip_right"].boolean()));
  } else if (type == "Nmt") {
    steps_.emplace_back(clean_controls);
  } else {
    step["type"].unsupported(
        "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Nmt, Precompiled, Prepend, Replace, Strip, "
        "StripAccents, Sequence");
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) result = step(result);
  return result;
}

}  // namespace tenon::tokenization
