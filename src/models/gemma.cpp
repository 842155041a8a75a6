#include "models/gemma.h"

#include <cmath>
#include "models/architectures.h"
#include "models/settings.h"
#include "nn/cache_groups.h"
#include "nn/heads.h"
#include "nn/layers.h"

namespace tenon {
namespace {

Table token_table(const Scope& root, const GemmaConfig& config) {
  return {root / "model" / "embed_tokens", config.vocab_size, config.width};
}

float read_cap(const Config& config, const std::string& key, double fallback) {
  return static_cast<float>(config.has(key) ? config.positive(key) : config.is_null(key) ? 0 : fallback);
}

// Of Gemma 2 and 3.
Tensor forward(const Scope& root, const GemmaConfig& config) {
  const GemmaAngles angles(root, config);
  const auto gemma_layer = [&](const Scope& layer, int index, Tensor x) {
    const auto norm = [&](const char* name, Tensor y) { return gemma_norm(layer / name, y, config); };
    const AttentionConfig& attention = config.layers[index];
    Tensor h = norm("input_layernorm", x).value();
    h = project(self_attention(layer / "self_attn", h, attention, angles.of(attention)), x.width);
    x = x + norm("post_attention_layernorm", h);
    h = norm("pre_feedforward_layernorm", x).value();
    return x + norm("post_feedforward_layernorm", project(gated_mlp(layer / "mlp", h, config.mlp), x.width));
  };
  const Tensor x = through_layers(root / "model" / "layers", static_cast<int>(config.layers.size()),
                                  gemma_embeddings(root, config), gemma_layer);
  return gemma_logits(root, x, config);
}

// EmbeddingGemma, whose window is shared between the two sides.
void see_both_ways(GemmaConfig& gemma, Model& model) {
  for (AttentionConfig& layer : gemma.layers) {
    layer.bidirectional = layer.window != 1;
    layer.lookahead = layer.window / 2;
    layer.window = layer.window > 0 ? layer.lookahead + 1 : 0;
    layer.cache_group = 0;
  }
  model.cache_groups = {{.transient = true}};
  model.text_encoder.emplace();
}

Model gemma_model(const Config& config, GemmaConfig gemma) {
  gemma.norm_offset = 1;
  for (AttentionConfig& layer : gemma.layers) {
    layer.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
    layer.head_norm_offset = 1;
  }
  Model model{.vocab_size = gemma.vocab_size,
              .max_length = gemma.max_length,
              .ties_embeddings = gemma.tied_embeddings,
              .cache_groups = assign_cache_groups(gemma.layers)};
  if (config.flag("use_bidirectional_attention", false)) see_both_ways(gemma, model);
  model.forward = [gemma = std::move(gemma)](const Scope& root) { return forward(root, gemma); };
  return model;
}

}  // namespace

GemmaConfig read_gemma_config(const Config& config, const GemmaDefaults& defaults) {
  GemmaConfig gemma{.vocab_size = config.count("vocab_size", defaults.vocab_size),
                    .width = config.count("hidden_size", 2304),
                    .max_length = config.count("max_position_embeddings", defaults.max_positions),
                    .mlp = {config.count("intermediate_size", 9216),
                            read_activation(config, "hidden_activation", "gelu_pytorch_tanh")},
                    .norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
                    .logit_cap = read_cap(config, "final_logit_softcapping", defaults.logit_cap),
                    .tied_embeddings = config.flag("tie_word_embeddings", true)};
  AttentionConfig attention = read_heads(config, gemma.width, 4, 256, 8);
  attention.qkv_style.bias = attention.output_style.bias = config.flag("attention_bias", false);
  for (const int window :
       read_layer_windows(config, read_layer_count(config, "num_hidden_layers", defaults.layers),
                          read_window(config, defaults.window),
                          [&](int layer) { return (layer + 1) % defaults.full_every != 0; })) {
    gemma.layers.emplace_back(attention).window = window;
  }
  return gemma;
}

RopeConfig read_gemma_rope(const Config& config, bool is_windowed, int head_size,
                           const std::string& default_parameters) {
  const RopeDialect dialect{.base_key = is_windowed ? "rope_local_base_freq" : "rope_theta",
                            .default_base = is_windowed ? 1e4 : 1e6,
                            .default_parameters = default_parameters,
                            .layer_type = is_windowed ? "sliding_attention" : "full_attention"};
  const RopeSettings settings =
      read_rope(config, head_size, config.count("max_position_embeddings", 131072), dialect);
  if (settings.short_rope_length)
    config.reject(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters",
                  "Gemma does not take longrope");
  return settings.config;
}

Normalized gemma_norm(const Scope& scope, Tensor x, const GemmaConfig& config) {
  return {scope, x, replicated_vector(scope / "weight", x.width, config.norm_offset), config.norm_epsilon};
}

Tensor gemma_embeddings(const Scope& root, const GemmaConfig& config) {
  return embed_tokens(token_table(root, config), std::sqrt(static_cast<float>(config.width)));
}

Tensor gemma_logits(const Scope& root, Tensor x, const GemmaConfig& config) {
  const auto norm = [&](Tensor y) { return gemma_norm(root / "model" / "norm", y, config).value(); };
  const Table head{root / "lm_head", config.vocab_size, config.width};
  return language_head(root, x,
                       {.final_norm = norm,
                        .vocabulary = config.tied_embeddings ? token_table(root, config) : head,
                        .soft_cap = config.logit_cap});
}

Model read_gemma2(const Config& config) {
  if (config.flag("use_bidirectional_attention", false))
    config.reject("use_bidirectional_attention", "Gemma 2 runs only with causal attention");
  GemmaConfig gemma = read_gemma_config(
      config, {.vocab_size = 256000, .max_positions = 8192, .full_every = 2, .logit_cap = 30});
  const RopeSettings rope = read_rope(config, gemma.layers.front().head_size, gemma.max_length);
  gemma.full_rope = gemma.window_rope = rope.config;
  gemma.max_length = rope.max_length;
  for (AttentionConfig& layer : gemma.layers) layer.soft_cap = read_cap(config, "attn_logit_softcapping", 50);
  Model model = gemma_model(config, std::move(gemma));
  model.short_rope_length = rope.short_rope_length;
  return model;
}

Model read_gemma3_text(const Config& config) {
  // transformers ignores it and vLLM applies it, so what was meant cannot be known.
  if (config.has("attn_logit_softcapping"))
    config.reject("attn_logit_softcapping", "Gemma 3 does not cap its scores");
  GemmaConfig gemma = read_gemma_config(
      config, {.vocab_size = 262208, .full_every = config.count("sliding_window_pattern", 6)});
  gemma.full_rope = read_gemma_rope(config, false, gemma.layers.front().head_size);
  gemma.window_rope = read_gemma_rope(config, true, gemma.layers.front().head_size);
  for (AttentionConfig& layer : gemma.layers) {
    layer.head_norm_epsilon = gemma.norm_epsilon;
    layer.bidirectional = true;
  }
  return gemma_model(config, std::move(gemma));
}

}  // namespace tenon
