#include "nn/norm.h"

namespace tenon {
namespace {

Tensor record_norm(const Scope& scope, Tensor x, op::Norm norm) {
  const Tensor out = scope.builder().tensor(x.rows, x.width);
  norm.in = x.id;
  norm.out = out.id;
  scope.builder().record(norm);
  return out;
}

}  // namespace

WeightId replicated_vector(const Scope& scope, int width, float offset, float scale) {
  const WeightSlice whole{{scope.name(), {width}}, {0, width}};
  return scope.builder().weight(
      {.kind = Weight::Kind::kVector, .slices = {whole}, .offset = offset, .scale = scale});
}

WeightId constant_vector(const Scope& scope, int width, float value) {
  return replicated_vector(Scope(scope.recording()), width, value);
}

Tensor Normalized::value() const { return Tensor() + *this; }

Tensor operator+(Tensor residual, const Normalized& normalized) {
  const auto& [scope, input, gain, epsilon, scale] = normalized;
  return record_norm(scope, input,
                     {.gain = gain, .epsilon = epsilon, .residual = residual.id, .scale = scale});
}

Tensor rms_norm(const Scope& scope, Tensor x, float epsilon, float gain_offset) {
  return Normalized{scope, x, replicated_vector(scope / "weight", x.width, gain_offset), epsilon}.value();
}

Tensor layer_norm(const Scope& scope, Tensor x, float epsilon, bool has_bias) {
  const WeightId bias =
      has_bias ? replicated_vector(scope / "bias", x.width) : constant_vector(scope, x.width, 0);
  return record_norm(
      scope, x, {.gain = replicated_vector(scope / "weight", x.width), .bias = bias, .epsilon = epsilon});
}

}  // namespace tenon
