#pragma once

#include <xgrammar/tokenizer_info.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace tenon::grammar {

// Where text stands within a character. After four first bytes, the second has a narrower range than usual.
enum class Utf8Place : uint8_t {
  kBetween,
  kOneLeft,
  kTwoLeft,
  kThreeLeft,
  kAfterE0,
  kAfterED,
  kAfterF0,
  kAfterF4,
  kInvalid
};

// A model's tokens as bytes. Special tokens, and logits that have no token, match no text.
class Vocabulary {
 public:
  Vocabulary(const Tokenizer& tokenizer, int logits);

  const xgrammar::TokenizerInfo& tokens() const { return tokens_; }
  Utf8Place place_after(Utf8Place place, TokenId token) const;

  // Clears the bits of tokens that XGrammar wrongly allows: surrogates and overlong forms, and in JSON the
  // control characters, which it lets into strings of bounded length. Line feeds it gets right.
  void keep_valid(Utf8Place place, bool is_json, std::span<uint32_t> mask) const;

 private:
  using Mask = std::vector<uint32_t>;

  xgrammar::TokenizerInfo tokens_;
  std::array<Mask, static_cast<size_t>(Utf8Place::kInvalid)> valid_at_;
  Mask valid_in_json_;
};

}  // namespace tenon::grammar
