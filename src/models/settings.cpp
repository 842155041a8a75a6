#include "models/settings.h"

#include <fmt/core.h>

namespace tenon {

Activation read_activation(const Config& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  if (name == "quick_gelu") return Activation::kQuickGelu;
  if (name == "relu") return Activation::kRelu;
  config.reject(key,
                "the supported activations are silu, gelu, gelu_new, gelu_fast, gelu_pytorch_tanh, "
                "quick_gelu and relu");
}

int read_layer_count(const Config& config, const std::string& key, int fallback) {
  constexpr int kMaxLayers = 1024;
  const int layers = config.count(key, fallback);
  if (layers > kMaxLayers) config.reject(key, fmt::format("at most {} layers are supported", kMaxLayers));
  return layers;
}

AttentionConfig read_heads(const Config& config, int width, std::optional<int> default_kv_heads,
                           std::optional<int> default_head_size) {
  const int heads = config.count("num_attention_heads", 32);
  const std::string kv_key = "num_key_value_heads";
  const int kv_heads =
      config.count(kv_key, config.is_null(kv_key) ? heads : default_kv_heads.value_or(heads));
  if (heads % kv_heads != 0) config.reject(kv_key, fmt::format("it must divide the {} query heads", heads));
  const int head_size = config.count("head_dim", default_head_size.value_or(width / heads));
  if (head_size == 0 || head_size % 2 != 0 || int64_t{heads} * head_size > (1 << 24)) {
    config.reject(
        config.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("{} heads of size {} cannot be built: the size must be even, and their total at "
                    "most 2^24",
                    heads, head_size));
  }
  return {.query_heads = heads, .kv_heads = kv_heads, .head_size = head_size};
}

AttentionConfig read_equal_heads(const Config& config, const std::string& key, int fallback, int width) {
  const int heads = config.count(key, fallback);
  if (width % heads != 0) config.reject(key, fmt::format("it must divide the width, {}", width));
  return {.query_heads = heads, .kv_heads = heads, .head_size = width / heads};
}

int read_bounded(const Config& config, const std::string& key, int fallback, int most) {
  const int value = config.count(key, fallback);
  if (value > most) config.reject(key, fmt::format("at most {} is supported", most));
  return value;
}

}  // namespace tenon
