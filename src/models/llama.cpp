#include "models/llama.h"

#include <fmt/core.h>

#include "models/settings.h"
#include "nn/embedding.h"
#include "nn/mlp.h"
#include "nn/norm.h"

namespace tenon {
namespace {

Tensor decoder_layer(const Scope& layer, const LlamaConfig& config, int window, Tensor angles, Tensor x) {
  AttentionConfig attention = config.attention;
  attention.window = window;
  Tensor h = rms_norm(layer / "input_layernorm", x, config.norm_epsilon);
  x = x + self_attention(layer / "self_attn", h, attention, angles);
  h = rms_norm(layer / "post_attention_layernorm", x, config.norm_epsilon);
  return x + gated_mlp(layer / "mlp", h, config.mlp_width, config.activation, config.mlp_style);
}

Tensor forward(const Scope& root, const LlamaConfig& config) {
  const Scope model = root / "model";
  const Table tokens = table(model / "embed_tokens", config.vocab_size, config.width);
  const Tensor angles = rope_angles(model, config.rope.rope);
  Tensor x = embed_tokens(tokens);
  for (int i = 0; i < std::ssize(config.windows); ++i) {
    x = decoder_layer(model / "layers" / i, config, config.windows[i], angles, x);
  }
  x = rms_norm(model / "norm", logit_rows(root, x), config.norm_epsilon);
  return logits(config.tied_embeddings ? tokens : table(root / "lm_head", config.vocab_size, config.width),
                x);
}

AttentionConfig read_heads(const Config& config, int width, const LlamaDefaults& defaults) {
  const int heads = config.count("num_attention_heads", 32);
  const std::string kv_key = "num_key_value_heads";
  const int kv_heads =
      config.count(kv_key, config.is_null(kv_key) ? heads : defaults.kv_heads.value_or(heads));
  if (heads % kv_heads != 0) config.reject(kv_key, fmt::format("it must divide the {} query heads", heads));
  const int head_size = config.count("head_dim", defaults.head_size.value_or(width / heads));
  if (head_size == 0 || head_size % 2 != 0 || int64_t{heads} * head_size > (1 << 24)) {
    config.reject(
        config.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("{} heads of size {} cannot be built: the size must be even, and their total at "
                    "most 2^24",
                    heads, head_size));
  }
  return {.query_heads = heads, .kv_heads = kv_heads, .head_size = head_size};
}

}  // namespace

LlamaConfig read_llama_config(const Config& config, const LlamaDefaults& defaults) {
  LlamaConfig llama;
  llama.vocab_size = config.count("vocab_size", defaults.vocab_size);
  llama.width = config.count("hidden_size", 4096);
  llama.mlp_width = config.count("intermediate_size", defaults.mlp_width);
  llama.activation = read_activation(config, "hidden_act", "silu");
  llama.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6));
  llama.tied_embeddings = config.flag("tie_word_embeddings", false);
  llama.attention = read_heads(config, llama.width, defaults);
  llama.rope = read_rope(config, llama.attention.head_size,
                         config.count("max_position_embeddings", defaults.max_positions));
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
          [config](const Scope& root) { return forward(root, config); }};
}

Model read_llama(const Config& config) {
  LlamaConfig llama = read_llama_config(config, {});
  llama.attention.qkv_style.bias = llama.attention.output_style.bias = config.flag("attention_bias", false);
  llama.mlp_style.bias = config.flag("mlp_bias", false);
  return llama_model(llama);
}

}  // namespace tenon
