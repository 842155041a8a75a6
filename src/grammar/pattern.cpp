#include "grammar/pattern.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace tenon::grammar {
namespace {

// Removes the first character of UTF-8 text.
uint32_t take_character(std::string_view& text) {
  const auto first = static_cast<unsigned char>(text.front());
  const int ones = std::countl_one(first);
  const size_t length = std::min<size_t>(std::max(ones, 1), text.size());
  uint32_t character = first & (0x7FU >> ones);
  for (const char byte : text.substr(1, length - 1)) character = (character << 6) | (byte & 0x3F);
  text.remove_prefix(length);
  return character;
}

bool is_printable(uint32_t character) { return character >= ' ' && character <= '~'; }

}  // namespace

std::string respell_regex(std::string_view regex) {
  std::string result;
  bool in_class = false;
  while (!regex.empty()) {
    const bool escaped = regex.front() == '\\' && regex.size() > 1;
    if (escaped) regex.remove_prefix(1);
    const uint32_t character = take_character(regex);
    if (!is_printable(character)) {
      result += fmt::format("\\u{{{:x}}}", character);
    } else if (escaped) {
      result += {'\\', static_cast<char>(character)};
    } else if (character == '.' && !in_class) {
      result += "[^\\n]";
    } else {
      in_class = character == '[' || (in_class && character != ']');
      result += static_cast<char>(character);
    }
  }
  return result;
}

std::string choice_grammar(std::string_view choices) {
  std::string result;
  for (const Json& choice : parse_json(choices, "the list")) {
    result += result.empty() ? "root ::= \"" : " | \"";
    for (std::string_view rest = choice.get_ref<const std::string&>(); !rest.empty();) {
      const uint32_t character = take_character(rest);
      const bool plain = is_printable(character) && character != '"' && character != '\\';
      result += plain ? std::string(1, static_cast<char>(character)) : fmt::format("\\U{:08x}", character);
    }
    result += '"';
  }
  return result;
}

}  // namespace tenon::grammar
