#pragma once

#include "nn/linear.h"

namespace tenon {

// down_proj(activation(gate_proj(x)) * up_proj(x))
Projection gated_mlp(const Scope& scope, Tensor x, int width, Activation activation, LinearStyle style = {});

// down(activation(up(x)))
Projection plain_mlp(const Scope& up, const Scope& down, Tensor x, int width, Activation activation,
                     LinearStyle style);

}  // namespace tenon
