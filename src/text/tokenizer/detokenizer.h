#pragma once

#include <span>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace tenon {

// Decodes one token at a time. Every piece is valid UTF-8, and the pieces join to the whole decoded text.
class Detokenizer {
 public:
  // `context` is what came before, usually the prompt: it decides whether a leading space is kept.
  // `tokenizer` must outlive this object.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context, DecodeOptions options);

  // The text that this token completes; empty while a character is unfinished.
  std::string push(TokenId id);

  // What is still held back, with U+FFFD for an unfinished character.
  std::string finish();

 private:
  bool is_shown(TokenId id) const;
  std::string release(bool everything);

  const Tokenizer* tokenizer_;
  DecodeOptions options_;
  std::string held_;  // The start of a character.
  bool saw_token_ = false;
  bool saw_text_ = false;
  bool after_added_token_ = false;
};

}  // namespace tenon
