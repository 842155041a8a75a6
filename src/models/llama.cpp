#include "models/llama.h"

#include <algorithm>

#include "models/architectures.h"
#include "models/settings.h"
#include "nn/cache_groups.h"
#include "nn/embedding.h"
#include "nn/heads.h"
#include "nn/layers.h"
#include "nn/norm.h"

namespace tenon {
namespace {

Projection scaled(Projection block, const LlamaConfig& config) {
  block.scale = config.residual_scale;
  return block;
}

Tensor forward(const Scope& root, const LlamaConfig& config) {
  const Scope model = root / "model";
  const Table tokens{model / "embed_tokens", config.vocab_size, config.width};
  const Table head{root / "lm_head", config.vocab_size, config.width};
  const Tensor angles = rope_angles(model, config.rope.config);
  Tensor x = embed_tokens(tokens, config.embedding_scale);
  x = through_layers(model / "layers", static_cast<int>(config.windows.size()), x,
                     [&](const Scope& layer, int index, Tensor input) {
                       const Tensor output = llama_layer(layer, config, index, angles, input);
                       const bool is_stacked =
                           index < config.deepstack_layers && root.recording().has_encoder;
                       return is_stacked ? add_features(layer, output, (index + 1) * config.width) : output;
                     });
  const Table& vocabulary = config.tied_embeddings ? tokens : head;
  feed_draft_head({root, tokens, vocabulary, x, model / "norm", config.embedding_scale});
  const auto norm = [&](Tensor y) {
    return rms_norm(model / "norm", y, config.norm_epsilon, config.norm_offset);
  };
  return language_head(root, x, {norm, vocabulary, config.logit_scale});
}

}  // namespace

Tensor llama_layer(const Scope& layer, const LlamaConfig& config, int index, Tensor angles, Tensor x) {
  AttentionConfig attention = config.attention;
  attention.window = config.windows[index];
  if (!config.cache_groups.empty()) attention.cache_group = config.cache_groups[index];
  const Tensor h = rms_norm(layer / "input_layernorm", x, config.norm_epsilon, config.norm_offset);
  x = x + scaled(config.recurrent_layers.contains(index)
                     ? gated_delta_net(layer / "linear_attn", h, config.delta_rule)
                     : self_attention(layer / "self_attn", h, attention, angles),
                 config);
  return llama_feed_forward(layer, config, index, x);
}

Tensor llama_feed_forward(const Scope& layer, const LlamaConfig& config, int index, Tensor x) {
  const Tensor h = rms_norm(layer / "post_attention_layernorm", x, config.norm_epsilon, config.norm_offset);
  return config.feed_forward ? config.feed_forward(layer, index, x, h)
                             : x + scaled(gated_mlp(layer / "mlp", h, config.mlp), config);
}

LlamaConfig read_llama_config(const Config& config, const LlamaDefaults& defaults) {
  LlamaConfig llama;
  llama.vocab_size = config.count("vocab_size", defaults.vocab_size);
  llama.width = config.count("hidden_size", defaults.width);
  llama.mlp.width = config.count("intermediate_size", defaults.mlp_width);
  llama.mlp.activation = read_activation(config, "hidden_act", "silu");
  llama.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon));
  llama.tied_embeddings = config.flag("tie_word_embeddings", false);
  llama.attention = read_heads(config, llama.width, defaults.kv_heads, defaults.head_size, defaults.heads);
  llama.rope = read_rope(config, llama.attention.head_size,
                         config.count("max_position_embeddings", defaults.max_positions), defaults.rope);
  llama.windows.resize(read_layer_count(config, "num_hidden_layers", defaults.layers));
  return llama;
}

void assign_windows(const Config& config, int window, int first_layer, LlamaConfig& llama) {
  llama.windows = read_layer_windows(config, static_cast<int>(llama.windows.size()), window,
                                     [&](int layer) { return layer >= first_layer; });
}

Model llama_model(LlamaConfig config) {
  std::vector<AttentionConfig> layers(config.windows.size(), config.attention);
  for (size_t i = 0; i < layers.size(); ++i) layers[i].window = config.windows[i];
  Model model{.vocab_size = config.vocab_size,
              .max_length = config.rope.max_length,
              .short_rope_length = config.rope.short_rope_length,
              .ties_embeddings = config.tied_embeddings,
              .cache_groups = assign_cache_groups(layers),
              .trunk_width = config.width,
              .trunk_layers = static_cast<int>(layers.size())};
  for (const AttentionConfig& layer : layers) config.cache_groups.push_back(layer.cache_group);
  model.forward = [config = std::move(config)](const Scope& root) { return forward(root, config); };
  return model;
}

Model read_llama(const Config& config) {
  LlamaConfig llama = read_llama_config(config, {});
  llama.attention.qkv_style.bias = llama.attention.output_style.bias = config.flag("attention_bias", false);
  llama.mlp.style.bias = config.flag("mlp_bias", false);
  return llama_model(llama);
}

}  // namespace tenon
