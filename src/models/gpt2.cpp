#include <fmt/core.h>

#include <cmath>

#include "models/architectures.h"
#include "models/model.h"
#include "models/settings.h"
#include "nn/attention.h"
#include "nn/embedding.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {
namespace {

constexpr LinearStyle kConv1d{.bias = true, .transposed = true};

struct Gpt2Config {
  int vocab_size = 0;
  int positions = 0;
  int layers = 0;
  int width = 0;
  int heads = 0;
  int mlp_width = 0;
  Activation activation = Activation::kGeluTanh;
  float norm_epsilon = 0;
  bool scale_by_head_size = true;
  bool scale_by_depth = false;
  bool tied_embeddings = true;
};

AttentionConfig attention_at(const Gpt2Config& config, int depth) {
  const int head_size = config.width / config.heads;
  float scale = config.scale_by_head_size ? 1 / std::sqrt(static_cast<float>(head_size)) : 1;
  if (config.scale_by_depth) scale /= static_cast<float>(depth + 1);
  return {.query_heads = config.heads,
          .kv_heads = config.heads,
          .head_size = head_size,
          .scale = scale,
          .fused_qkv = "c_attn",
          .output = "c_proj",
          .qkv_style = kConv1d,
          .output_style = kConv1d};
}

Tensor block(const Scope& layer, const Gpt2Config& config, int depth, Tensor x) {
  Tensor h = layer_norm(layer / "ln_1", x, config.norm_epsilon);
  x = x + self_attention(layer / "attn", h, attention_at(config, depth));
  h = layer_norm(layer / "ln_2", x, config.norm_epsilon);
  const Scope mlp = layer / "mlp";
  return x + plain_mlp(mlp / "c_fc", mlp / "c_proj", h, config.mlp_width, config.activation, kConv1d);
}

Tensor forward(const Scope& root, const Gpt2Config& config) {
  const Scope model = root / "transformer";
  const Table tokens{model / "wte", config.vocab_size, config.width};
  const Table positions{model / "wpe", config.positions, config.width};
  const Table head{root / "lm_head", config.vocab_size, config.width};
  Tensor x = add_position_embeddings(positions, embed_tokens(tokens));
  x = through_layers(model / "h", config.layers, x, [&](const Scope& layer, int depth, Tensor input) {
    return block(layer, config, depth, input);
  });
  const auto norm = [&](Tensor y) { return layer_norm(model / "ln_f", y, config.norm_epsilon); };
  return language_head(root, x, {norm, config.tied_embeddings ? tokens : head});
}

}  // namespace

Model read_gpt2(const Config& config) {
  const int width = config.count("n_embd", 768);
  const Gpt2Config gpt2{.vocab_size = config.count("vocab_size", 50257),
                        .positions = config.count("n_positions", 1024),
                        .layers = read_layer_count(config, "n_layer", 12),
                        .width = width,
                        .heads = config.count("n_head", 12),
                        .mlp_width = config.count("n_inner", 4 * width),
                        .activation = read_activation(config, "activation_function", "gelu_new"),
                        .norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5)),
                        .scale_by_head_size = config.flag("scale_attn_weights", true),
                        .scale_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false),
                        .tied_embeddings = config.flag("tie_word_embeddings", true)};
  if (width % gpt2.heads != 0) config.reject("n_head", fmt::format("it must divide n_embd, {}", width));
  return {gpt2.vocab_size, gpt2.positions, [gpt2](const Scope& root) { return forward(root, gpt2); },
          std::nullopt, gpt2.tied_embeddings};
}

}  // namespace tenon
