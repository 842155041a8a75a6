// Whisper: one piece, padded to the encoder's full length.

#include "media/audio.h"
#include "media/mel.h"
#include "media/recipes/audio_recipe.h"

namespace tenon {

AudioRecipe whisper_recipe(const ProcessorSettings& settings, const MediaSpec& spec) {
  check_mel_settings(settings, spec);
  const int64_t full = int64_t{spec.max_frames} * kSamplesPerFrame;
  if (full <= kSamplesPerWindow / 2)
    throw ModelError("Whisper's {} mel frames are too few.", spec.max_frames);
  const double seconds = static_cast<double>(full) / kSampleRate;
  if (settings.number("chunk_length", seconds) != seconds) {
    settings.reject("chunk_length", fmt::format("the model's encoder takes {:g} s", seconds));
  }
  return {[=](int64_t samples) {
    if (samples > full) {
      throw MediaError(
          "The audio lasts {:g} s, but Whisper hears at most {:g} s at once. Send longer files to "
          "/v1/audio/transcriptions.",
          static_cast<double>(samples) / kSampleRate, seconds);
    }
    return full;
  }};
}

}  // namespace tenon
