#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frontend/frontend.h"
#include "frontend/speech/whisper_languages.h"
#include "frontend/speech/whisper_rules.h"

namespace tenon {

struct LanguageToken {
  const Language* language = nullptr;
  TokenId id = 0;
};

// What a Whisper checkpoint's tokenizer and generation_config.json say about how to prompt and decode it.
struct WhisperSettings {
  TokenId start = 0;
  TokenId start_of_context = 0;
  TokenId transcribe = 0;
  TokenId translate = 0;
  TokenId no_speech = 0;
  WhisperRules rules;
  std::vector<LanguageToken> languages;  // none for an English-only model
  // What a request that names none gets. Null: it is detected.
  const Language* usual_language = nullptr;

  std::optional<TokenId> token_of(const Language* language) const;
};

// Null unless the model is Whisper and has a tokenizer. Throws ModelError.
std::shared_ptr<const WhisperSettings> load_whisper_settings(const Frontend& frontend);

}  // namespace tenon
