#include "models/settings.h"

#include <fmt/core.h>
#include <algorithm>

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
                           std::optional<int> default_head_size, int default_heads) {
  const int heads = config.count("num_attention_heads", default_heads);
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

int read_window(const Config& config, int fallback) {
  return config.is_null("sliding_window") ? 0 : config.count("sliding_window", fallback);
}

std::set<int> read_layers_of_type(const Config& config, int layers, const std::string& type,
                                  const std::function<bool(int layer)>& has_type) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [&](const std::string& given) { return given == "full_attention" || given == type; };
  if (!types.empty() && (std::ssize(types) < layers || !std::ranges::all_of(types, is_known)))
    config.reject("layer_types", fmt::format("it must give full_attention or {} for each layer", type));
  std::set<int> found;
  for (int layer = 0; layer < layers; ++layer) {
    if (types.empty() ? has_type(layer) : types[layer] == type) found.insert(layer);
  }
  return found;
}

std::vector<int> read_layer_windows(const Config& config, int layers, int window,
                                    const std::function<bool(int layer)>& is_windowed) {
  std::vector<int> windows(layers);
  for (const int layer : read_layers_of_type(config, layers, "sliding_attention", is_windowed))
    windows[layer] = window;
  return windows;
}

Routing read_routing(const Config& config, int default_experts, int default_top_k) {
  const char* experts_key = config.has("n_routed_experts") ? "n_routed_experts"
                            : config.has("num_experts")    ? "num_experts"
                                                           : "num_local_experts";
  const char* top_k_key = config.has("top_k_experts") ? "top_k_experts" : "num_experts_per_tok";
  const Routing routing{read_bounded(config, experts_key, default_experts, kMaxExperts),
                        read_bounded(config, top_k_key, default_top_k, kMaxExpertsPerToken)};
  if (routing.top_k > routing.experts)
    config.reject(top_k_key, fmt::format("there are only {} experts", routing.experts));
  return routing;
}

std::function<bool(int layer)> read_sparse_layers(const Config& config) {
  const int step = config.count("decoder_sparse_step", 1);
  const std::vector<int> dense =
      config.has("mlp_only_layers") ? config.indices("mlp_only_layers", 1 << 24) : std::vector<int>();
  return [=](int layer) { return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0; };
}

std::vector<StackedTensor> usual_stacks(const std::string& stored, const std::string& single,
                                        const GatedMlpConfig& expert) {
  const auto layer = [&](const std::string& name) {
    return fmt::format(".{}.{}.{}", single, kEachExpert, name);
  };
  return {{fmt::format(".{}.gate_up_proj", stored), {layer(expert.gate), layer(expert.up)}},
          {fmt::format(".{}.down_proj", stored), {layer(expert.down)}}};
}

int read_bounded(const Config& config, const std::string& key, int fallback, int most) {
  const int value = config.count(key, fallback);
  if (value > most) config.reject(key, fmt::format("at most {} is supported", most));
  return value;
}

}  // namespace tenon
