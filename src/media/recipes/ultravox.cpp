// Ultravox: a clip keeps its own length, rounded up to whole frames. Its encoder would hear any more padding.

#include <algorithm>

#include "media/mel.h"
#include "media/recipes/audio_recipe.h"

namespace tenon {

AudioRecipe ultravox_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  check_mel_settings(settings, spec);
  return {[](int64_t samples) {
    return round_up(std::max<int64_t>(samples, 2 * kSamplesPerFrame), kSamplesPerFrame);
  }};
}

}  // namespace tenon
