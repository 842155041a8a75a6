#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "frontend/generation_request.h"
#include "frontend/speech/whisper_clip.h"
#include "frontend/speech/whisper_settings.h"

namespace tenon {

enum class SpeechTask { kTranscribe, kTranslate };

struct TranscriptionRequest {
  std::shared_ptr<WhisperClip> clip;
  std::shared_ptr<const WhisperSettings> whisper;
  SpeechTask task = SpeechTask::kTranscribe;
  const Language* language = nullptr;  // null until it has been detected
  std::vector<TokenId> context;        // what comes before the start token in every window
  bool timestamps = false;             // a long clip has them regardless
  bool scores = false;                 // whether to measure each window's WindowScores
  bool token_times = false;            // whether to find Transcript::token_ends, which needs the two above
  GenerationRequest generation;        // for each window, without its prompt

  bool writes_timestamps() const { return timestamps || clip->is_long(); }

  // With a stand-in for the language while that is not known.
  std::vector<TokenId> decoder_prompt() const;
};

// Reads `language`, `prompt`, `max_completion_tokens` and the sampling fields, and copies `file` after
// counting it. `whisper` is what load_whisper_settings gave. Throws RequestError or PoolIsBusy.
TranscriptionRequest read_transcription_request(const Frontend& frontend,
                                                std::shared_ptr<const WhisperSettings> whisper,
                                                SpeechTask task, const Field& request, std::string_view file,
                                                const std::shared_ptr<WorkLease>& lease);

}  // namespace tenon
