#include "grammar/pattern.h"

#include <bit>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/json.h"
#include "grammar/source.h"

namespace tenon::grammar {
namespace {

// XGrammar frees its tree of groups by recursion, which no budget can interrupt.
constexpr int kMaxGroupDepth = 256;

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

// Removes a leading \xHH or \uHHHH.
std::optional<uint32_t> take_hex_escape(std::string_view& text) {
  if (!text.starts_with("\\x") && !text.starts_with("\\u")) return std::nullopt;
  const size_t length = text[1] == 'x' ? 4 : 6;
  if (text.size() < length) return std::nullopt;
  uint32_t character = 0;
  if (std::from_chars(&text[2], text.data() + length, character, 16).ptr != text.data() + length)
    return std::nullopt;
  text.remove_prefix(length);
  return character;
}

std::string literal(uint32_t character, Spelling spelling) {
  // The others come out of XGrammar's reader as escapes of a fixed length.
  const bool is_misread = character <= 0xFF && character != 0 && character != '\n' && character != '\r';
  if (spelling == Spelling::kEscapes || is_printable(character) || !is_misread)
    return fmt::format("\\u{{{:x}}}", character);
  if (character < 0x80) return {static_cast<char>(character)};
  return {static_cast<char>(0xC0 | (character >> 6)), static_cast<char>(0x80 | (character & 0x3F))};
}

}  // namespace

std::string respell_regex(std::string_view regex, Spelling spelling) {
  std::string result;
  bool in_class = false;
  int depth = 0;
  while (!regex.empty()) {
    if (const std::optional<uint32_t> coded = take_hex_escape(regex)) {
      result += literal(*coded, spelling);
      continue;
    }
    const bool escaped = regex.front() == '\\' && regex.size() > 1;
    if (escaped) regex.remove_prefix(1);
    const uint32_t character = take_character(regex);
    if (!is_printable(character)) {
      result += literal(character, spelling);
    } else if (escaped) {
      result += {'\\', static_cast<char>(character)};
    } else if (character == '.' && !in_class) {
      result += "[^\\n]";
    } else {
      if (!in_class && character == ')') --depth;
      if (!in_class && character == '(' && ++depth > kMaxGroupDepth) {
        throw GrammarError("its groups nest more than {} deep", kMaxGroupDepth);
      }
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
