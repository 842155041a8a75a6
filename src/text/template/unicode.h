#pragma once

#include <string>
#include <string_view>

// Python's view of a character. Text is UTF-8; a malformed sequence reads as one U+FFFD.
namespace tenon::jinja {

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }
inline bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }

// Remove one character from a text that is not empty, and return its bytes.
std::string_view take_first(std::string_view& text);
std::string_view take_last(std::string_view& text);

char32_t decode(std::string_view character);
std::string encode(char32_t code);
// The offset of the first malformed sequence, or npos.
size_t find_invalid_utf8(std::string_view text);
size_t count_characters(std::string_view text);

std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_numeric(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);
bool is_printable(char32_t code);

// One character may become several: the upper case of "ß" is "SS".
std::string to_lower(char32_t code);
std::string to_upper(char32_t code);
std::string to_title(char32_t code);

}  // namespace tenon::jinja
