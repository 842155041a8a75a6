#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tenon::tokenization {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

inline bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }
inline bool within(char32_t code, char32_t first, char32_t last) { return code >= first && code <= last; }

struct Character {
  char32_t code = 0;
  size_t size = 0;
};

// `text` is valid UTF-8 and not empty.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  const auto size = static_cast<size_t>(std::countl_one(lead));
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) code = (code << 6) | (static_cast<uint8_t>(text[i]) & 0x3FU);
  return {code, size};
}
Character last_character(std::string_view text);

void append_character(char32_t code, std::string& out);

// What some bytes begin with: a whole character, the start of one that the end cuts short, or a sequence
// that nothing can complete (the "maximal subpart" of the Unicode standard).
struct Sequence {
  enum class Kind { kWhole, kUnfinished, kInvalid };
  Kind kind;
  size_t size;
};
Sequence first_sequence(std::string_view bytes);

// How many of the first bytes are whole characters.
size_t valid_prefix_size(std::string_view bytes);

// Unicode's White_Space property, and its definition of \w.
bool is_white_space(char32_t code);
bool is_word_character(char32_t code);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace tenon::tokenization
