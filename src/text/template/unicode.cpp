#include "text/template/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <iterator>

namespace tenon::jinja {
namespace {

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool category_within(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t found = category(code);
  return found >= first && found <= last;
}

utf8proc_ssize_t read_code(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

using CaseMap = int32_t (*)(int32_t);

// utf8proc maps case one to one, but its case folding knows which letters stand for several.
std::string raise_case(char32_t code, CaseMap first, CaseMap rest) {
  int32_t parts[4];
  utf8proc_ssize_t count = 0;
  if (code >= 0x80 && category(code) != UTF8PROC_CATEGORY_LU) {
    count = utf8proc_decompose_char(static_cast<int32_t>(code), parts, std::ssize(parts), UTF8PROC_CASEFOLD,
                                    nullptr);
  }
  if (count < 2 || count > std::ssize(parts)) return encode(first(static_cast<int32_t>(code)));
  std::string text = encode(first(parts[0]));
  for (utf8proc_ssize_t i = 1; i < count; ++i) text += encode((is_cased(parts[0]) ? rest : first)(parts[i]));
  return text;
}

}  // namespace

std::string_view take_first(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

std::string_view take_last(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  const std::string_view character = text.substr(start);
  text = text.substr(0, start);
  return character;
}

char32_t decode(std::string_view character) {
  int32_t code = 0;
  return read_code(character, code) > 0 ? static_cast<char32_t>(code) : U'\uFFFD';
}

std::string encode(char32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes)};
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    int32_t code = 0;
    const utf8proc_ssize_t size = read_code(text.substr(offset), code);
    if (size <= 0) return offset;
    offset += size;
  }
  return std::string_view::npos;
}

size_t count_characters(std::string_view text) {
  if (text.empty()) return 0;
  return text.size() - std::count_if(text.begin() + 1, text.end(), [](char c) { return is_continuation(c); });
}

std::string_view strip_left(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(decode(take_first(rest)));) text = rest;
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(decode(take_last(rest)));) text = rest;
  return text;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || category_within(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_letter(char32_t code) { return category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_decimal(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }

// Superscripts, subscripts and circled figures count as well.
bool is_digit(char32_t code) {
  if (category(code) != UTF8PROC_CATEGORY_NO) return is_decimal(code);
  int32_t plain = 0;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  return utf8proc_decompose_char(static_cast<int32_t>(code), &plain, 1, options, nullptr) == 1 &&
         is_decimal(plain);
}

bool is_numeric(char32_t code) { return category_within(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_alphanumeric(char32_t code) { return is_letter(code) || is_numeric(code); }

bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }

bool is_cased(char32_t code) { return category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

bool is_printable(char32_t code) {
  return code == ' ' || category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string to_lower(char32_t code) {
  if (code == U'İ') return "i\u0307";
  return encode(utf8proc_tolower(static_cast<int32_t>(code)));
}

std::string to_upper(char32_t code) { return raise_case(code, utf8proc_toupper, utf8proc_toupper); }

std::string to_title(char32_t code) { return raise_case(code, utf8proc_totitle, utf8proc_tolower); }

}  // namespace tenon::jinja
