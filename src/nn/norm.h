#pragma once

#include "nn/scope.h"

namespace tenon {

// The vector named by `scope`, whole on every rank. It holds scale * (what is stored + offset).
WeightId replicated_vector(const Scope& scope, int width, float offset = 0, float scale = 1);
// One that no checkpoint stores.
WeightId constant_vector(const Scope& scope, int width, float value);

// An RMSNorm that is yet to be recorded, so that a sum with it takes no op of its own.
struct [[nodiscard]] Normalized {
  Scope scope;
  Tensor input;
  WeightId gain = kNone;  // see op::Norm
  float epsilon = 0;
  WeightId scale = kNone;

  Tensor value() const;
};

Tensor operator+(Tensor residual, const Normalized& normalized);

Tensor rms_norm(const Scope& scope, Tensor x, float epsilon, float gain_offset = 0);
Tensor layer_norm(const Scope& scope, Tensor x, float epsilon, bool has_bias = true);

}  // namespace tenon
