#include "models/llama.h"

#include <algorithm>

#include "models/settings.h"
#include "nn/embedding.h"
#include "nn/layers.h"
#include "nn/norm.h"

namespace tenon {
namespace {

Tensor forward(const Scope& root, const LlamaConfig& config) {
  const Scope model = root / "model";
  const Table tokens{model / "embed_tokens", config.vocab_size, config.width};
  const Table head{root / "lm_head", config.vocab_size, config.width};
  const Tensor angles = rope_angles(model, config.rope.config);
  Tensor x = embed_tokens(tokens);
  x = through_layers(model / "layers", static_cast<int>(config.windows.size()), x,
                     [&](const Scope& layer, int index, Tensor input) {
                       return llama_layer(layer, config, index, angles, input);
                     });
  x = rms_norm(model / "norm", logit_rows(root, x), config.norm_epsilon);
  return logits(config.tied_embeddings ? tokens : head, x);
}

}  // namespace

Tensor llama_layer(const Scope& layer, const LlamaConfig& config, int index, Tensor angles, Tensor x) {
  AttentionConfig attention = config.attention;
  attention.window = config.windows[index];
  Tensor h = rms_norm(layer / "input_layernorm", x, config.norm_epsilon);
  x = x + self_attention(layer / "self_attn", h, attention, angles);
  h = rms_norm(layer / "post_attention_layernorm", x, config.norm_epsilon);
  return x + gated_mlp(layer / "mlp", h, config.mlp);
}

LlamaConfig read_llama_config(const Config& config, const LlamaDefaults& defaults) {
  LlamaConfig llama;
  llama.vocab_size = config.count("vocab_size", defaults.vocab_size);
  llama.width = config.count("hidden_size", defaults.width);
  llama.mlp.width = config.count("intermediate_size", defaults.mlp_width);
  llama.mlp.activation = read_activation(config, "hidden_act", "silu");
  llama.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon));
  llama.tied_embeddings = config.flag("tie_word_embeddings", false);
  llama.attention = read_heads(config, llama.width, defaults.kv_heads, defaults.head_size);
  llama.rope = read_rope(config, llama.attention.head_size,
                         config.count("max_position_embeddings", defaults.max_positions), defaults.rope);
  llama.windows.resize(read_layer_count(config, "num_hidden_layers", 32));
  return llama;
}

int read_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.count("sliding_window", 4096);
}

void assign_windows(const Config& config, int window, int first_layer, LlamaConfig& llama) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [](const std::string& type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (!types.empty() && (types.size() < llama.windows.size() || !std::ranges::all_of(types, is_known))) {
    config.reject("layer_types", "it must give full_attention or sliding_attention for each layer");
  }
  for (int i = 0; i < std::ssize(llama.windows); ++i) {
    llama.windows[i] = (types.empty() ? i >= first_layer : types[i] == "sliding_attention") ? window : 0;
  }
}

Model llama_model(const LlamaConfig& config) {
  return {config.vocab_size, config.rope.max_length,
          [config](const Scope& root) { return forward(root, config); }, config.rope.short_rope_length,
          config.tied_embeddings};
}

Model read_llama(const Config& config) {
  LlamaConfig llama = read_llama_config(config, {});
  llama.attention.qkv_style.bias = llama.attention.output_style.bias = config.flag("attention_bias", false);
  llama.mlp.style.bias = config.flag("mlp_bias", false);
  return llama_model(llama);
}

}  // namespace tenon
