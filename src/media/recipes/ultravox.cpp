// Ultravox: a clip keeps its own length, rounded up to whole frames. Its encoder would hear any more padding.

#include <algorithm>

#include "media/mel.h"
#include "media/recipes/audio_recipe.h"

namespace tenon {

AudioRecipe ultravox_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  check_mel_settings(settings, spec);
  const auto padded_length = [](int64_t samples) {
    return round_up(std::max<int64_t>(samples, 2 * kSamplesPerFrame), kSamplesPerFrame);
  };
  // Llama's vocabulary lacks the usual marker. Older prompts use this token instead.
  const std::string reserved = "<|reserved_special_token_0|>";
  return {padded_length, {.audio_markers = {"<|audio|>", reserved}, .audio_filler = reserved}};
}

}  // namespace tenon
