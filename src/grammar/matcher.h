#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "grammar/token_trie.h"

namespace tenon::grammar {

// What can follow some output.
struct Outlook {
  Mask tokens;
  bool may_end = false;
};

// Follows one sequence through a grammar. One thread at a time may use it.
class Matcher {
 public:
  virtual ~Matcher() = default;

  // Takes the tokens that are new. Throws OverBudget, and is then of no more use.
  virtual std::shared_ptr<const Outlook> advance(std::span<const TokenId> tokens,
                                                 std::chrono::nanoseconds most_cpu_time) = 0;
  // The same if the answer has only to be looked up. Otherwise it takes no token, and returns null.
  virtual std::shared_ptr<const Outlook> advance_if_known(std::span<const TokenId> /*tokens*/) {
    return nullptr;
  }
};

// A source, ready to be followed. Any thread may use it.
class Compiled {
 public:
  virtual ~Compiled() = default;

  // It must outlive the matcher.
  virtual std::unique_ptr<Matcher> make_matcher() const = 0;
  // What a matcher may come to hold for each token of output.
  virtual uint64_t bytes_per_token() const { return 0; }

  uint64_t bytes = 0;
};

// And what it may hold besides.
inline uint64_t bytes_per_sequence(int logits) { return (uint64_t{256} << 10) + uint64_t{4} * logits; }

}  // namespace tenon::grammar
