// Ultravox: Whisper's encoder, a projector of stacked frames, and a language model.

#include "models/architectures.h"
#include "models/passes.h"
#include "models/settings.h"
#include "models/whisper_encoder.h"
#include "nn/norm.h"
#include "nn/rows.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

constexpr ListId kStacks = WhisperEncoderConfig::kFreeList;
constexpr float kNormEpsilon = 1e-6F;

struct UltravoxConfig {
  WhisperEncoderConfig audio;
  int stack = 0;
  int inner_width = 0;
  bool norm_in_middle = false;  // from v0.5 on; before, it comes last
  int text_width = 0;
};

// The second half of the layer's outputs is the gate.
Tensor swiglu(const Scope& scope, Tensor x, int outputs) {
  const int half = outputs / 2;
  const Range own = own_channels(scope, half);
  const Tensor part = local_linear({{scope, outputs, own + half}, {scope, outputs, own}}, x, {},
                                   {.activation = Activation::kSilu, .gated = true});
  return gather(scope, part, half);
}

Tensor encode(const Scope& root, const UltravoxConfig& config) {
  const Scope projector = root / "multi_modal_projector";
  Tensor x = whisper_encoder(root / "audio_tower", config.audio);
  x = rms_norm(projector / "ln_pre", stack_rows(root, x, kStacks, config.stack, Rows::kFeatures),
               kNormEpsilon);
  x = swiglu(projector / "linear_1", x, config.inner_width);
  if (config.norm_in_middle) x = rms_norm(projector / "ln_mid", x, kNormEpsilon);
  x = linear(projector / "linear_2", x, config.text_width, {});
  return config.norm_in_middle ? x : rms_norm(projector / "ln_post", x, kNormEpsilon);
}

// A piece is encoded at its own length, and its last stack is filled with zeros.
Step arrange(const UltravoxConfig& config, Piece piece, std::span<const float> mel) {
  Step pass = arrange_frames(config.audio, piece.length, mel);
  const int hidden = pass.encoder_rows.hidden;
  pass.encoder_rows.features = ceil_div(hidden, config.stack);
  pass.lists[kStacks] = list_of({0, hidden});
  pass.lists[kStacks].resize(round_up(hidden, config.stack), kNone);
  return pass;
}

void check_parts(const Config& config) {
  for (const std::string part : {"text", "audio"}) {
    if (!config.has(part + "_config")) {
      config.reject(part + "_config",
                    "it must be given, or " + part + "_model_id must name a model that can be found");
    }
  }
  const Config audio = config.part("audio_config");
  if (audio.text("model_type", "whisper") != "whisper") {
    audio.reject("model_type", "Ultravox's supported audio model is whisper");
  }
  if (config.text("projector_act", "swiglu") != "swiglu")
    config.reject("projector_act", "only swiglu is supported");
  if (config.has("audio_latency_block_size")) {
    config.reject("audio_latency_block_size", "block-causal audio encoders are not supported");
  }
}

}  // namespace

Model read_ultravox(const Config& config) {
  check_parts(config);
  const UltravoxConfig ultravox{.audio = read_whisper_encoder(config.part("audio_config")),
                                .stack = read_bounded(config, "stack_factor", 8, 256),
                                .inner_width = config.count("hidden_size", 4096),
                                .norm_in_middle = config.flag("projector_ln_mid", false),
                                .text_width = config.part("text_config").count("hidden_size", 4096)};
  if (ultravox.inner_width % 2 != 0)
    config.reject("hidden_size", "it must be even, since half of it is a gate");
  const WhisperEncoderConfig& audio = ultravox.audio;

  Model model = read_language_model(config);
  model.encoder = {.spec = {.family = MediaFamily::kUltravox,
                            .mel_bins = audio.mel_bins,
                            .max_frames = audio.max_frames(),
                            .frames_per_token = 2 * ultravox.stack},
                   .rows = {audio.max_frames(), audio.positions, ceil_div(audio.positions, ultravox.stack)},
                   .input_width = audio.input_width(),
                   .feature_width = ultravox.text_width,
                   .forward = [ultravox](const Scope& root) { return encode(root, ultravox); },
                   .arrange = [ultravox](Piece piece, auto mel) { return arrange(ultravox, piece, mel); }};
  model.linked_parts = {{"text_config", {{"language_model.", ""}}},
                        {"audio_config", {{"audio_tower.", "model.encoder."}, {"audio_tower.", "encoder."}}}};
  return model;
}

}  // namespace tenon
