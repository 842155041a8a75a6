#pragma once

#include "grammar/matcher.h"

// EBNF and Lark grammars, which XGrammar follows. Only this layer includes its headers.
namespace tenon::grammar {

// What all such grammars of one model share.
class Vocabulary;
std::shared_ptr<Vocabulary> make_vocabulary(std::shared_ptr<const TokenTrie> tokens);

// Run it under a Budget. Throws GrammarError.
std::shared_ptr<Compiled> compile_context_free(const Source& source, std::shared_ptr<Vocabulary> vocabulary);

}  // namespace tenon::grammar
