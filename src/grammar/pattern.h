#pragma once

#include <string>
#include <string_view>

namespace tenon::grammar {

// XGrammar has two readers of expressions. That for JSON strings needs printable ASCII, and the other joins a
// hexadecimal escape in a class to the digits after it.
enum class Spelling : bool { kEscapes, kCharacters };

// Respells a regular expression so that XGrammar reads it as Python and JavaScript do: a dot does not match a
// line feed, and \x takes two digits.
std::string respell_regex(std::string_view regex, Spelling spelling);

// EBNF for exactly the strings in this JSON array.
std::string choice_grammar(std::string_view choices);

}  // namespace tenon::grammar
