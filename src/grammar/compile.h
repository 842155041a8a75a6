#pragma once

#include <xgrammar/compiler.h>

#include <atomic>
#include <memory>

#include "grammar/source.h"
#include "grammar/vocabulary.h"

// Only this layer includes XGrammar's headers.
namespace tenon::grammar {

struct Compiled {
  std::shared_ptr<const Vocabulary> vocabulary;
  xgrammar::CompiledGrammar grammar;
  bool is_json = false;
  uint64_t bytes = 0;
  // What all sequences of one Compiler hold beyond what they were charged.
  std::shared_ptr<std::atomic<int64_t>> overdrawn;
};

// Stays within kMaxCompileTime and kMaxCompileBytes. Throws GrammarError.
Compiled compile(const Source& source, std::shared_ptr<const Vocabulary> vocabulary,
                 const std::atomic<bool>& cancelled);

}  // namespace tenon::grammar
