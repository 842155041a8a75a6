#include "nn/mlp.h"

#include "nn/sharding.h"

namespace tenon {

std::vector<LinearSlice> gate_and_up(const Scope& scope, const GatedMlpConfig& config) {
  const int width = config.width;
  const Range own = own_channels(scope, width);
  switch (config.layout) {
    case GatedMlpConfig::Layout::kHalves:
      return {{scope / config.gate_up, 2 * width, own}, {scope / config.gate_up, 2 * width, own + width}};
    case GatedMlpConfig::Layout::kInterleaved:
      return {{scope / config.up, 2 * width, own, 2, 0}, {scope / config.up, 2 * width, own, 2, 1}};
    case GatedMlpConfig::Layout::kSeparate:
      break;
  }
  return {{scope / config.gate, width, own}, {scope / config.up, width, own}};
}

Projection gated_mlp(const Scope& scope, Tensor x, const GatedMlpConfig& config) {
  const Tensor part = local_linear(gate_and_up(scope, config), x, config.style,
                                   {.activation = config.activation, .limit = config.limit, .gated = true});
  return {scope / config.down, gather(scope, part, config.width), config.style};
}

Projection plain_mlp(const Scope& up, const Scope& down, Tensor x, int width, Activation activation,
                     LinearStyle style) {
  return {down, linear(up, x, width, style, {.activation = activation}), style};
}

}  // namespace tenon
