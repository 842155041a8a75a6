#include "media/recipes/audio_recipe.h"

#include "media/audio.h"
#include "media/mel.h"

namespace tenon {

void check_mel_settings(const ProcessorSettings& settings, const MediaSpec& spec) {
  settings.allow_arguments({"sampling_rate"});
  settings.expect("sampling_rate", kSampleRate);
  // Ultravox takes its bins from the encoder that it names, whatever a file of its own says.
  if (spec.family != MediaFamily::kUltravox) settings.expect("feature_size", spec.mel_bins);
  settings.expect("hop_length", kSamplesPerFrame);
  settings.expect("n_fft", kSamplesPerWindow);
  settings.expect("dither", 0);
  settings.expect("padding_value", 0);
  if (settings.text("padding_side") == "left") settings.reject("padding_side", "only \"right\" is supported");
}

}  // namespace tenon
