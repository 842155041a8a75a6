#include "nn/linear.h"

#include "nn/sharding.h"

namespace tenon {

LinearWeights::LinearWeights(const std::vector<LinearSlice>& slices, int inputs, LinearStyle style,
                             bool gated)
    : matrix{.kind = Weight::Kind::kMatrix, .inputs = inputs, .gated = gated},
      bias{.kind = Weight::Kind::kVector, .gated = gated} {
  for (const auto& [scope, outputs, channels, step, phase, lacks_bias, window] : slices) {
    std::vector<int64_t> shape = window.empty() ? std::vector<int64_t>{inputs} : window;
    shape.insert(style.transposed ? shape.end() : shape.begin(), outputs);
    matrix.slices.push_back({{(scope / "weight").name(), shape}, channels, style.transposed, step, phase});
    bias.slices.push_back(
        {{lacks_bias ? "" : (scope / "bias").name(), {outputs}}, channels, false, step, phase});
  }
}

Tensor local_linear(const std::vector<LinearSlice>& slices, Tensor x, LinearStyle style,
                    const Epilogue& epilogue) {
  LinearWeights weights(slices, x.width, style, epilogue.gated);
  Builder& builder = slices.front().scope.builder();
  const Tensor out = builder.tensor(x.rows, weights.outputs());
  if (out.width == 0) return out;
  builder.record(op::Linear{.in = x.id,
                            .weight = builder.weight(std::move(weights.matrix)),
                            .bias = style.bias ? builder.weight(std::move(weights.bias)) : kNone,
                            .activation = epilogue.activation,
                            .limit = epilogue.limit,
                            .scale = epilogue.scale,
                            .residual = epilogue.residual.id,
                            .residual_column = slices.front().channels.begin,
                            .out = out.id});
  return out;
}

Tensor small_linear(const std::vector<LinearSlice>& slices, Tensor x, const SmallLinear& layer) {
  LinearWeights weights(slices, x.width, {}, false);
  weights.matrix.role = layer.role;
  Builder& builder = slices.front().scope.builder();
  const Tensor out = builder.tensor(x.rows, weights.outputs(), layer.element);
  builder.record(op::Linear{.in = x.id,
                            .weight = builder.weight(std::move(weights.matrix)),
                            .bias = layer.bias ? builder.weight(std::move(weights.bias)) : kNone,
                            .activation = layer.activation,
                            .out = out.id});
  return out;
}

Tensor linear(const Scope& scope, Tensor x, int outputs, LinearStyle style, const Epilogue& epilogue) {
  return convolution(scope, x, outputs, {}, style, epilogue);
}

Tensor convolution(const Scope& scope, Tensor x, int outputs, std::vector<int64_t> window, LinearStyle style,
                   const Epilogue& epilogue) {
  const LinearSlice slice{.scope = scope,
                          .outputs = outputs,
                          .channels = own_channels(scope, outputs),
                          .window = std::move(window)};
  return gather(scope, local_linear({slice}, x, style, epilogue), outputs);
}

Tensor operator+(Tensor residual, const Projection& projection) {
  return linear(projection.scope, projection.input, residual.width, projection.style,
                {.residual = residual, .scale = projection.scale});
}

Tensor project(const Projection& projection, int outputs) {
  return linear(projection.scope, projection.input, outputs, projection.style, {.scale = projection.scale});
}

}  // namespace tenon
