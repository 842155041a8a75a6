#pragma once

#include <string>
#include <string_view>

#include "frontend/prompt/prompt.h"
#include "text/tokenizer/detokenizer.h"

namespace tenon {

// `bytes` with U+FFFD in place of whatever is not UTF-8.
std::string repair_utf8(std::string_view bytes);

// One token by itself, as valid UTF-8.
std::string token_text(const Tokenizer& tokenizer, TokenId id);

// Like token_text, but a part of a character is spelled "bytes:\xf0\x9f", so that such tokens stay apart.
std::string distinct_token_text(const Tokenizer& tokenizer, TokenId id);

// "token_id:42"
std::string token_id_text(TokenId id);

// Gives the text that each of a prompt's tokens adds to it, in turn. Tokens that the tokenizer itself put
// round the text, such as a start token, add none. Its arguments must outlive it.
class PromptDecoder {
 public:
  PromptDecoder(const Tokenizer& tokenizer, const Prompt& prompt);

  std::string next();

 private:
  const Prompt& prompt_;
  Detokenizer detokenizer_;
  size_t position_ = 0;
};

}  // namespace tenon
