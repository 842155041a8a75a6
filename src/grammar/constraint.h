#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/request.h"

namespace tenon::grammar {

class Compiled;

// What the sequences of one request share.
struct Rules {
  std::shared_ptr<const Compiled> grammar;
  // They are allowed only where the text is complete.
  std::vector<TokenId> stop_tokens;
  // The model's end tokens, when they do not stop the sequence. They fill the rest of it.
  std::vector<TokenId> filler_tokens;
  // Set, on any thread, to why a sequence cannot go on. Its next token is then meaningless.
  std::atomic<const char*> failure = nullptr;
  std::atomic<bool> is_slow = false;  // as the latest mask was
};

// Keeps one sequence inside the grammar.
void constrain(Request& sequence, std::shared_ptr<Rules> rules);

// The most that the grammar holds, and each of a request's sequences, once and for each token of output.
uint64_t bytes_of(const Rules& rules, uint64_t sequences, int logits);
uint64_t bytes_per_token(const Rules& rules);

}  // namespace tenon::grammar
