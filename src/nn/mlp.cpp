#include "nn/mlp.h"

#include "nn/sharding.h"

namespace tenon {

Projection gated_mlp(const Scope& scope, Tensor x, int width, Activation activation, LinearStyle style) {
  const Range own = own_channels(scope, width);
  const Tensor part = local_linear({{scope / "gate_proj", width, own}, {scope / "up_proj", width, own}}, x,
                                   style, {.activation = activation, .gated = true});
  return {scope / "down_proj", gather(scope, part, width), style};
}

Projection plain_mlp(const Scope& up, const Scope& down, Tensor x, int width, Activation activation,
                     LinearStyle style) {
  const Tensor part =
      local_linear({{up, width, own_channels(up, width)}}, x, style, {.activation = activation});
  return {down, gather(up, part, width), style};
}

}  // namespace tenon
