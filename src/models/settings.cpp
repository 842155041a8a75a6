#include "models/settings.h"

#include <fmt/core.h>

namespace tenon {

Activation read_activation(const Config& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  config.reject(key,
                "the supported activations are silu, gelu, gelu_new, gelu_fast, gelu_pytorch_tanh and relu");
}

int read_layer_count(const Config& config, const std::string& key, int fallback) {
  constexpr int kMaxLayers = 1024;
  const int layers = config.count(key, fallback);
  if (layers > kMaxLayers) config.reject(key, fmt::format("at most {} layers are supported", kMaxLayers));
  return layers;
}

}  // namespace tenon
