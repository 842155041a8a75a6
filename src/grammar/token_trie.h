#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "grammar/automaton.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon::grammar {

// A bit for each token.
using Mask = std::vector<uint32_t>;
constexpr int kMaskBits = 32;

inline void allow(Mask& mask, TokenId token) { mask[token / kMaskBits] |= 1U << (token % kMaskBits); }
inline bool allows(const Mask& mask, TokenId token) {
  return (mask[token / kMaskBits] >> (token % kMaskBits) & 1) != 0;
}

// A model's tokens as bytes, arranged so that those which begin alike are tried together.
class TokenTrie {
 public:
  TokenTrie(const Tokenizer& tokenizer, int logits);

  int size() const { return static_cast<int>(bytes_.size()); }
  int longest_token() const { return longest_token_; }
  // A special token is no text, though it may be a marker. A logit that has no token has no bytes.
  const std::string& bytes_of(TokenId token) const { return bytes_[token]; }
  bool is_text(TokenId token) const { return allows(text_tokens_, token); }

  // The tokens of text that can follow a state.
  Mask tokens_after(Automaton& automaton, Automaton::State state) const;
  void allow_all_but_text(Mask& mask) const;

 private:
  // In depth-first order.
  struct Node {
    TokenId token = -1;
    int end = 0;  // of those below it
    uint16_t depth = 0;
    uint8_t byte = 0;
  };

  std::vector<std::string> bytes_;
  Mask text_tokens_;
  std::vector<Node> nodes_;
  int longest_token_ = 0;
};

}  // namespace tenon::grammar
