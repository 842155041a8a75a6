#pragma once

#include "nn/scope.h"

namespace tenon {

Tensor rms_norm(const Scope& scope, Tensor x, float epsilon);
Tensor layer_norm(const Scope& scope, Tensor x, float epsilon);

// The vector named by `scope`, whole on every rank.
WeightId replicated_vector(const Scope& scope, int width);

}  // namespace tenon
