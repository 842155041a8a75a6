#pragma once

#include <span>
#include <string>

#include "frontend/speech/transcription.h"
#include "server/transcription_call.h"
#include "server/writing.h"
#include "text/tokenizer/detokenizer.h"

namespace tenon {

// A transcript's words, without its timestamps and the space that Whisper puts first.
class TranscriptText {
 public:
  TranscriptText(const Tokenizer& tokenizer, const WhisperRules& rules)
      : rules_(rules), detokenizer_(tokenizer, {}, {}) {}

  std::string push(TokenId token) { return rules_.is_text(token) ? shown(detokenizer_.push(token)) : ""; }
  std::string finish() { return shown(detokenizer_.finish()); }

 private:
  std::string shown(std::string piece);

  const WhisperRules& rules_;
  Detokenizer detokenizer_;
  bool begun_ = false;
};

std::string_view content_type_of(TranscriptFormat format);

// The whole body of the reply to a transcription that has finished.
Writing write_transcript(JsonWriter& out, const Tokenizer& tokenizer, const Transcription& transcription,
                         TranscriptFormat format, bool with_token_ids);

}  // namespace tenon
