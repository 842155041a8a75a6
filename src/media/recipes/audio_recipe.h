#pragma once

#include <cstdint>
#include <functional>

#include "media/placeholders.h"
#include "media/settings.h"
#include "media/spec.h"

namespace tenon {

// Every family takes Whisper's log-mel frames, in pieces of at most max_frames. They differ in their padding.
struct AudioRecipe {
  std::function<int64_t(int64_t samples)> padded_length;  // may throw MediaError
  PlaceholderRules placeholders;
};

AudioRecipe ultravox_recipe(const ProcessorSettings& settings, const MediaSpec& spec);
AudioRecipe whisper_recipe(const ProcessorSettings& settings, const MediaSpec& spec);

// Refuses settings under which WhisperFeatureExtractor would differ from log_mel.
void check_mel_settings(const ProcessorSettings& settings, const MediaSpec& spec);

}  // namespace tenon
