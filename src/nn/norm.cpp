#include "nn/norm.h"

namespace tenon {
namespace {

Tensor norm(const Scope& scope, Tensor x, WeightId bias, float epsilon) {
  const Tensor out = scope.builder().tensor(x.rows, x.width);
  scope.builder().record(op::Norm{x.id, replicated_vector(scope / "weight", x.width), bias, epsilon, out.id});
  return out;
}

}  // namespace

WeightId replicated_vector(const Scope& scope, int width) {
  const WeightSlice whole{{scope.name(), {width}}, {0, width}};
  return scope.builder().weight({.kind = Weight::Kind::kVector, .slices = {whole}});
}

Tensor rms_norm(const Scope& scope, Tensor x, float epsilon) { return norm(scope, x, kNone, epsilon); }

Tensor layer_norm(const Scope& scope, Tensor x, float epsilon) {
  return norm(scope, x, replicated_vector(scope / "bias", x.width), epsilon);
}

}  // namespace tenon
