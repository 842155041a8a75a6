#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/prompt.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

// `bytes` with U+FFFD in place of whatever is not UTF-8.
std::string repair_utf8(std::string_view bytes);

// One token by itself, as valid UTF-8.
std::string token_text(const Tokenizer& tokenizer, TokenId id);

// Like token_text, but a part of a character is spelled "bytes:\xf0\x9f", so that such tokens stay apart.
std::string distinct_token_text(const Tokenizer& tokenizer, TokenId id);

// "token_id:42"
std::string token_id_text(TokenId id);

// The text that each of a prompt's tokens adds to it. Tokens that the tokenizer itself put round the text,
// such as a start token, add none.
std::vector<std::string> prompt_pieces(const Tokenizer& tokenizer, const Prompt& prompt);

}  // namespace tenon
