#pragma once

#include <xgrammar/compiler.h>

#include <atomic>
#include <memory>
#include <vector>

#include "grammar/source.h"
#include "text/tokenizer/tokenizer.h"

// Only this layer includes XGrammar's headers.
namespace tenon::grammar {

// A model's tokens as bytes. Special tokens, and logits that have no token, match no text.
struct Vocabulary {
  Vocabulary(const Tokenizer& tokenizer, int logits);

  xgrammar::TokenizerInfo tokens;
  // Those with a control character other than a line feed. XGrammar lets them into strings of bounded length,
  // where JSON forbids them, and no JSON value needs them.
  std::vector<TokenId> not_json;
};

struct Compiled {
  std::shared_ptr<const Vocabulary> vocabulary;
  xgrammar::CompiledGrammar grammar;
  bool is_json = false;
  uint64_t bytes = 0;
};

// Stays within kMaxCompileTime and kMaxCompileBytes. Throws GrammarError.
Compiled compile(const Source& source, std::shared_ptr<const Vocabulary> vocabulary,
                 const std::atomic<bool>& cancelled);

}  // namespace tenon::grammar
