#pragma once

#include <memory>
#include <vector>

#include "frontend/speech/transcription_request.h"
#include "server/http.h"
#include "server/multipart.h"
#include "server/reply_format.h"

namespace tenon {

enum class TranscriptFormat { kJson, kText, kVerboseJson, kSrt, kVtt };

// A request to /v1/audio/transcriptions or /v1/audio/translations, checked.
struct TranscriptionCall {
  TranscriptionRequest transcription;
  TranscriptFormat format = TranscriptFormat::kJson;
  ReplyOptions reply;
};

// `form` is the request's body. Throws RequestError or PoolIsBusy.
TranscriptionCall read_transcription_call(const Frontend& frontend,
                                          std::shared_ptr<const WhisperSettings> whisper,
                                          const HttpRequest& request, const std::vector<FormPart>& form);

}  // namespace tenon
