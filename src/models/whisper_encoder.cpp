#include "models/whisper_encoder.h"

#include "models/passes.h"
#include "models/settings.h"
#include "nn/embedding.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

enum List : uint8_t { kWindows, kPositions };
static_assert(kPositions < WhisperEncoderConfig::kFreeList);

constexpr int kWindow = WhisperEncoderConfig::kWindow;

}  // namespace

AttentionConfig read_whisper_attention(const Config& config, const std::string& key, int width) {
  AttentionConfig attention = read_equal_heads(config, key, 6, width);
  attention.output = "out_proj";
  attention.qkv_style.bias = attention.output_style.bias = attention.keys_lack_bias = true;
  return attention;
}

WhisperEncoderConfig read_whisper_encoder(const Config& config) {
  const int width = read_bounded(config, "d_model", 384, 1 << 15);
  return {.mel_bins = read_bounded(config, "num_mel_bins", 80, 512),
          .positions = read_bounded(config, "max_source_positions", 1500, 1 << 15),
          .layers = read_layer_count(config, "encoder_layers", 4),
          .layer = {.width = width,
                    .attention = read_whisper_attention(config, "encoder_attention_heads", width),
                    .mlp_width = config.count("encoder_ffn_dim", 1536),
                    .activation = read_activation(config, "activation_function", "gelu"),
                    .norm_epsilon = 1e-5F,
                    .attention_norm = "self_attn_layer_norm",
                    .mlp_norm = "final_layer_norm"}};
}

Tensor whisper_encoder(const Scope& scope, const WhisperEncoderConfig& config) {
  const int width = config.layer.width;
  const Table positions{scope / "embed_positions", config.positions, width};
  Tensor x = encoder_inputs(scope, config.input_width());
  x = convolution(scope / "conv1", x, width, {config.mel_bins, kWindow}, {.bias = true},
                  {.activation = Activation::kGelu});
  x = interleave_rows(scope, x, kWindows, kWindow, Rows::kHidden);
  x = convolution(scope / "conv2", x, width, {width, kWindow}, {.bias = true},
                  {.activation = Activation::kGelu, .residual = look_up(positions, kPositions, x.rows)});
  x = encoder_layers(scope / "layers", config.layers, config.layer, x);
  return layer_norm(scope / "layer_norm", x, config.layer.norm_epsilon);
}

Step arrange_frames(const WhisperEncoderConfig& config, int frames, std::span<const float> mel) {
  const int hidden = ceil_div(frames, 2);
  const Range present{0, frames};
  Step pass = unmasked_pass({frames, hidden, hidden}, config.input_width());
  pass.inputs.reserve(static_cast<size_t>(frames) * config.input_width());
  for (int centre = 0; centre < frames; ++centre) {
    for (size_t bin = 0; bin < static_cast<size_t>(config.mel_bins); ++bin) {
      for (int frame = centre - 1; frame <= centre + 1; ++frame) {
        pass.inputs.push_back(present.contains(frame) ? mel[bin * frames + frame] : 0);
      }
    }
  }
  for (int centre = 0; centre < frames; centre += 2) {
    for (int frame = centre - 1; frame <= centre + 1; ++frame) {
      pass.lists[kWindows].push_back(present.contains(frame) ? frame : kNone);
    }
  }
  pass.lists[kPositions] = list_of({0, hidden});
  return pass;
}

}  // namespace tenon
