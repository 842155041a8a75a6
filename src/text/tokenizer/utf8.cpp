#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>
#include <bit>
#include <cstdint>

namespace tenon::tokenization {

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

void append_character(char32_t code, std::string& out) {
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes.front());
  if (lead < 0x80) return {Sequence::Kind::kWhole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::Kind::kInvalid, 1};
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  char32_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  char32_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const auto size = static_cast<size_t>(std::countl_one(lead));
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Sequence::Kind::kUnfinished, i};
    if (!within(static_cast<uint8_t>(bytes[i]), low, high)) return {Sequence::Kind::kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Sequence::Kind::kWhole, size};
}

size_t valid_prefix_size(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    const Sequence sequence = first_sequence(bytes.substr(size));
    if (sequence.kind != Sequence::Kind::kWhole) break;
    size += sequence.size;
  }
  return size;
}

bool is_white_space(char32_t code) {
  if (code <= 0x85) return code == ' ' || within(code, '\t', '\r') || code == 0x85;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text).code))
    text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code))
    text.remove_suffix(last_character(text).size);
  return text;
}

bool is_word_character(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  // Letters, marks, decimal digits and letter numbers are neighbours in utf8proc's list.
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) return true;
  const bool joiner = within(code, 0x200C, 0x200D);
  const bool enclosed_letter = within(code, 0x24B6, 0x24E9) || within(code, 0x1F130, 0x1F149) ||
                               within(code, 0x1F150, 0x1F169) || within(code, 0x1F170, 0x1F189);
  return category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

}  // namespace tenon::tokenization
