#pragma once

#include <atomic>
#include <mutex>

#include "grammar/context_free.h"
#include "grammar/language_matcher.h"

namespace tenon::grammar {

// Compiles sources for one model, and prepares its tokens when they are first needed. Any thread may use it.
class Translator {
 public:
  Translator(const Tokenizer& tokenizer, int logits) : tokenizer_(tokenizer), logits_(logits) {}

  // Stays within kMaxCompileBytes. Throws GrammarError, or OverBudget.
  std::shared_ptr<const Compiled> compile(const Source& source, std::chrono::nanoseconds most_cpu_time,
                                          const std::atomic<bool>& cancelled);

 private:
  const Tokenizer& tokenizer_;
  const int logits_;
  std::once_flag has_tokens_;
  std::shared_ptr<const TokenTrie> tokens_;
  std::once_flag has_vocabulary_;
  std::shared_ptr<Vocabulary> vocabulary_;
  std::shared_ptr<Automata> automata_ = make_automata();
};

}  // namespace tenon::grammar
