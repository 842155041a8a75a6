#include <algorithm>
#include <limits>

#include "models/architectures.h"
#include "models/model.h"
#include "models/rope_config.h"
#include "models/settings.h"
#include "nn/embedding.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {
namespace {

constexpr LinearStyle kBiased{.bias = true};  // whatever attention_bias says
constexpr int kPublishedVocabulary = 100352;

struct Phi3SmallConfig {
  int vocab_size = 0;
  int width = 0;
  int layers = 0;
  float norm_epsilon = 0;
  RopeSettings rope;
  AttentionConfig attention;
  int dense_every = 0;  // 0: every layer is sparse
  GatedMlpConfig mlp;
  float embedding_scale = 1;
  float logit_scale = 1;
  bool tied_embeddings = true;
  std::vector<int> dummy_tokens;
};

Tensor decoder_layer(const Scope& layer, const Phi3SmallConfig& config, int index, Tensor angles, Tensor x) {
  AttentionConfig attention = config.attention;
  if (config.dense_every > 0 && (index + 1) % config.dense_every == 0) attention.sparse = {};
  Tensor h = layer_norm(layer / "input_layernorm", x, config.norm_epsilon);
  x = x + self_attention(layer / "self_attn", h, attention, angles);
  h = layer_norm(layer / "post_attention_layernorm", x, config.norm_epsilon);
  return x + gated_mlp(layer / "mlp", h, config.mlp);
}

Tensor forward(const Scope& root, const Phi3SmallConfig& config) {
  const Scope model = root / "model";
  const Table tokens{model / "embed_tokens", config.vocab_size, config.width};
  const Table head{root / "lm_head", config.vocab_size, config.width};
  const Tensor angles = rope_angles(model, config.rope.config);
  Tensor x = embed_tokens(tokens, config.embedding_scale);
  x = through_layers(model / "layers", config.layers, x, [&](const Scope& layer, int index, Tensor input) {
    return decoder_layer(layer, config, index, angles, input);
  });
  const auto norm = [&](Tensor y) { return layer_norm(model / "final_layernorm", y, config.norm_epsilon); };
  return language_head(
      root, x, {norm, config.tied_embeddings ? tokens : head, config.logit_scale, config.dummy_tokens});
}

// An absent key has the published model's value, and a null turns its feature off.
double unless_null(const Config& config, const std::string& key, double published) {
  return config.is_null(key) ? 0 : config.number(key, published);
}

AttentionConfig read_attention(const Config& config, int width) {
  AttentionConfig attention = read_heads(config, width, 8, std::nullopt);
  const int stride = config.count("blocksparse_vert_stride", 8);
  const bool same_for_all = config.flag("blocksparse_homo_head_pattern", false);
  attention.sparse = {.block = config.count("blocksparse_block_size", 64),
                      .local_blocks = config.count("blocksparse_num_local_blocks", 16),
                      .stride = stride,
                      .head_step = same_for_all ? 0 : std::max(1, stride / attention.query_heads)};
  if (config.flag("mup_use_scaling", true)) {
    attention.scale = static_cast<float>(config.positive("mup_attn_multiplier", 1) / attention.head_size);
  }
  attention.fused_qkv = "query_key_value";
  attention.fused_by_group = true;
  attention.output = "dense";
  attention.qkv_style = attention.output_style = kBiased;
  return attention;
}

GatedMlpConfig read_mlp(const Config& config) {
  if (config.text("hidden_act", "gegelu") != "gegelu")
    config.reject("hidden_act", "this architecture uses gegelu");
  if (config.is_null("ff_intermediate_size")) config.reject("ff_intermediate_size", "it must be given");
  const double limit = config.is_null("gegelu_limit") ? std::numeric_limits<double>::infinity()
                                                      : config.positive("gegelu_limit", 20);
  return {config.count("ff_intermediate_size", 14336), Activation::kGegelu, kBiased,
          GatedMlpConfig::Layout::kInterleaved, static_cast<float>(limit)};
}

RopeSettings read_positions(const Config& config, int head_size) {
  RopeSettings rope =
      read_rope(config, head_size, config.count("max_position_embeddings", 8192),
                {.base_key = "rope_embedding_base", .default_base = 1e6, .default_short_magnitude = 1});
  if (!config.has("rope_scaling")) {
    const auto scale = static_cast<float>(config.positive("rope_position_scale", 1));
    for (float& frequency : rope.config.rope.frequencies) frequency *= scale;
  }
  return rope;
}

// Ids that only pad the vocabulary. The published configuration leaves them to its tokenizer's table.
std::vector<int> read_dummy_tokens(const Config& config, int vocab_size) {
  if (config.has("dummy_token_indices")) return config.indices("dummy_token_indices", vocab_size);
  std::vector<int> tokens;
  for (int token = 100256; token < std::min(vocab_size, kPublishedVocabulary); ++token) {
    // <|endoftext|>, the three roles and <|end|> are real.
    if (token != 100257 && (token < 100261 || token > 100263) && token != 100266) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace

Model read_phi3_small(const Config& config) {
  Phi3SmallConfig phi;
  phi.vocab_size = config.count("vocab_size", kPublishedVocabulary);
  phi.width = config.count("hidden_size", 4096);
  phi.layers = read_layer_count(config, "num_hidden_layers", 32);
  phi.norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  phi.attention = read_attention(config, phi.width);
  phi.rope = read_positions(config, phi.attention.head_size);
  const std::string dense_key = "dense_attention_every_n_layers";
  phi.dense_every = config.is_null(dense_key) ? 0 : config.count(dense_key, 2, 0);
  phi.mlp = read_mlp(config);
  if (const double scale = unless_null(config, "mup_embedding_multiplier", 10); scale > 0) {
    phi.embedding_scale = static_cast<float>(scale);
  }
  if (const double divisor = unless_null(config, "mup_width_multiplier", 8); divisor > 0) {
    phi.logit_scale = static_cast<float>(1 / divisor);
  }
  phi.tied_embeddings = config.flag("tie_word_embeddings", true);
  phi.dummy_tokens = read_dummy_tokens(config, phi.vocab_size);
  return {phi.vocab_size, phi.rope.max_length, [phi](const Scope& root) { return forward(root, phi); },
          phi.rope.short_rope_length, phi.tied_embeddings};
}

}  // namespace tenon
