#include "nn/linear.h"

#include "nn/sharding.h"

namespace tenon {

Tensor local_linear(const std::vector<LinearSlice>& slices, Tensor x, LinearStyle style,
                    const Epilogue& epilogue) {
  Weight matrix{.kind = Weight::Kind::kMatrix, .inputs = x.width, .gated = epilogue.gated};
  Weight bias{.kind = Weight::Kind::kVector, .gated = epilogue.gated};
  for (const auto& [scope, outputs, channels, step, phase] : slices) {
    std::vector<int64_t> shape{outputs, x.width};
    if (style.transposed) std::swap(shape[0], shape[1]);
    matrix.slices.push_back({{(scope / "weight").name(), shape}, channels, style.transposed, step, phase});
    bias.slices.push_back({{(scope / "bias").name(), {outputs}}, channels, false, step, phase});
  }

  Builder& builder = slices.front().scope.builder();
  const Range first = slices.front().channels;
  const Tensor out = builder.tensor(x.rows, epilogue.gated ? first.size() : matrix.channels());
  if (out.width == 0) return out;
  builder.record(op::Linear{.in = x.id,
                            .weight = builder.weight(std::move(matrix)),
                            .bias = style.bias ? builder.weight(std::move(bias)) : kNone,
                            .activation = epilogue.activation,
                            .limit = epilogue.limit,
                            .residual = epilogue.residual.id,
                            .residual_column = first.begin,
                            .out = out.id});
  return out;
}

Tensor operator+(Tensor residual, const Projection& projection) {
  const auto& [scope, input, style] = projection;
  const LinearSlice slice{scope, residual.width, own_channels(scope, residual.width)};
  return gather(scope, local_linear({slice}, input, style, {.residual = residual}), residual.width);
}

}  // namespace tenon
