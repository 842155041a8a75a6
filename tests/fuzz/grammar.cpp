// Input: a grammar in EBNF or Lark.
#include "formats.h"

void tenon::fuzz::run(std::string_view input) { follow_format(grammar::Format::Kind::kGrammar, input); }
