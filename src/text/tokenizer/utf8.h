#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tenon::tokenization {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Character {
  char32_t code = 0;
  size_t size = 0;
};

// `text` is valid UTF-8 and not empty.
Character first_character(std::string_view text);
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

}  // namespace tenon::tokenization
