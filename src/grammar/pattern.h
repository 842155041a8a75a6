#pragma once

#include <string>
#include <string_view>

namespace tenon::grammar {

// Respells a regular expression so that XGrammar reads it as Python and JavaScript do: a dot does not match a
// line break. The result is printable ASCII, which XGrammar needs to keep a pattern inside a JSON string.
std::string respell_regex(std::string_view regex);

// EBNF for exactly the strings in this JSON array.
std::string choice_grammar(std::string_view choices);

}  // namespace tenon::grammar
