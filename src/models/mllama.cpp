// Llama 3.2 Vision: Llama with some layers that attend to images instead of to the text.

#include <algorithm>

#include "models/architectures.h"
#include "models/llama.h"
#include "models/mllama_vision.h"
#include "models/settings.h"
#include "models/vision.h"
#include "nn/embedding.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {
namespace {

// The image token is one of these.
constexpr int kInputOnlyTokens = 8;

struct MllamaConfig {
  LlamaConfig llama;
  std::vector<int> cross_layers;
};

// Rows that see no image skip all of it, as in Meta's code. transformers lets those before the first see
// every one.
Tensor cross_layer(const Scope& layer, const LlamaConfig& config, Tensor x) {
  if (!layer.recording().has_encoder) return x;
  AttentionConfig attention = config.attention;
  attention.head_norm_epsilon = config.norm_epsilon;

  Tensor h = pick_rows(layer, x, kRowsWithMedia, Rows::kWithMedia);
  h = rms_norm(layer / "input_layernorm", h, config.norm_epsilon);
  h = project(cross_attention(layer / "cross_attn", h, attention, config.width), config.width);
  x = add_gated(x, layer / "cross_attn_attn_gate", h, kRowsWithMedia);

  h = pick_rows(layer, x, kRowsWithMedia, Rows::kWithMedia);
  h = rms_norm(layer / "post_attention_layernorm", h, config.norm_epsilon);
  h = project(gated_mlp(layer / "mlp", h, config.mlp), config.width);
  return add_gated(x, layer / "cross_attn_mlp_gate", h, kRowsWithMedia);
}

Tensor forward(const Scope& root, const MllamaConfig& config) {
  const LlamaConfig& llama = config.llama;
  const Scope model = root / "language_model" / "model";
  const Tensor angles = rope_angles(model, llama.rope.config);
  Tensor x = embed_tokens({model / "embed_tokens", llama.vocab_size + kInputOnlyTokens, llama.width});
  x = through_layers(model / "layers", static_cast<int>(llama.windows.size()), x,
                     [&](const Scope& layer, int index, Tensor input) {
                       return std::ranges::count(config.cross_layers, index) > 0
                                  ? cross_layer(layer, llama, input)
                                  : llama_layer(layer, llama, index, angles, input);
                     });
  const auto norm = [&](Tensor y) { return rms_norm(model / "norm", y, llama.norm_epsilon); };
  return language_head(root, x, {norm, {root / "language_model" / "lm_head", llama.vocab_size, llama.width}});
}

}  // namespace

Model read_mllama(const Config& config) {
  const Config text = config.part("text_config");
  MllamaConfig mllama{.llama = read_llama_config(text, {.vocab_size = 128256,
                                                        .mlp_width = 14336,
                                                        .max_positions = 131072,
                                                        .norm_epsilon = 1e-5,
                                                        .kv_heads = 8,
                                                        .rope = {.default_base = 500000}}),
                      .cross_layers = {3, 8, 13, 18, 23, 28, 33, 38}};
  mllama.llama.windows.resize(read_layer_count(text, "num_hidden_layers", 40));
  // As in transformers, an index past the last layer has no effect.
  if (text.has("cross_attention_layers"))
    mllama.cross_layers = text.indices("cross_attention_layers", 1 << 24);

  Model model = llama_model(mllama.llama);
  model.trunk_layers = 0;
  model.forward = [mllama](const Scope& root) { return forward(root, mllama); };
  model.input_only_tokens = kInputOnlyTokens;
  model.encoder = read_mllama_encoder(config, mllama.llama.width);
  model.encoder->spec.placeholder = read_image_token(config, 128256, model.vocab_size + kInputOnlyTokens);
  model.aliases = {{"language_model.model.", "model.language_model."},
                   {"multi_modal_projector.", "model.multi_modal_projector."},
                   {"vision_model.", "model.vision_model."}};
  return model;
}

}  // namespace tenon
