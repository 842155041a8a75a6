#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "engine/request.h"

namespace tenon::grammar {

struct Compiled;

// What the sequences of one request share.
struct Rules {
  std::shared_ptr<const Compiled> grammar;
  // They are allowed only where the text is complete.
  std::vector<TokenId> stop_tokens;
  // The model's end tokens, when they do not stop the sequence. They fill the rest of it.
  std::vector<TokenId> filler_tokens;
  // Output is free up to and including this token.
  std::optional<TokenId> begins_after;
  // Set, on a sampler's thread, to why a sequence cannot go on. Its next token is then meaningless.
  std::atomic<const char*> failure = nullptr;
};

// What a sequence's constraint may hold: once, and for each token of output.
uint64_t bytes_per_sequence(int logits);
constexpr uint64_t kBytesPerToken = 2048;

// Keeps one sequence inside the grammar.
Constraint make_constraint(std::shared_ptr<Rules> rules);

}  // namespace tenon::grammar
