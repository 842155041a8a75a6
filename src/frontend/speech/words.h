#pragma once

#include <span>
#include <string>
#include <vector>
#include "frontend/speech/whisper_languages.h"
#include "frontend/speech/whisper_rules.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

// What `tokens` spell, without their timestamps.
std::string decode_text(const Tokenizer& tokenizer, const WhisperRules& rules,
                        std::span<const TokenId> tokens);

struct Word {
  std::string text;  // with its punctuation, and without the spaces around it
  size_t first_token = 0;
  size_t last_token = 0;
};

// The words among `tokens`, as Whisper's authors divide them. In a language that is written without spaces,
// a word is the fewest tokens that make whole characters.
std::vector<Word> split_words(const Tokenizer& tokenizer, const WhisperRules& rules, const Language& language,
                              std::span<const TokenId> tokens);

}  // namespace tenon
