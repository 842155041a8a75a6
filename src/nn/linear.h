#pragma once

#include <vector>

#include "nn/scope.h"

namespace tenon {

// How a checkpoint stores a linear layer.
struct LinearStyle {
  bool bias = false;
  bool transposed = false;  // [inputs, outputs], as GPT-2 has it
};

// Some of the `outputs` channels of the linear layer at `scope`.
struct LinearSlice {
  Scope scope;
  int outputs = 0;
  Range channels;
  int step = 1;  // see WeightSlice
  int phase = 0;
  bool lacks_bias = false;      // although the layers that it is fused with have one
  std::vector<int64_t> window;  // for a convolution, the shape in which each channel's inputs are stored
};

// What is done to a product before it is stored.
struct Epilogue {
  Activation activation = Activation::kIdentity;
  float limit = 0;     // of kGegelu
  bool gated = false;  // the slices are gate and up
  Tensor residual;
  float scale = 1;
};

// The matrix and the bias of some slices, side by side.
struct LinearWeights {
  Weight matrix;
  Weight bias;

  LinearWeights(const std::vector<LinearSlice>& slices, int inputs, LinearStyle style, bool gated);
  int outputs() const { return matrix.gated ? matrix.slices.front().channels.size() : matrix.channels(); }
};

// One product that computes the given slices, side by side, on this rank.
Tensor local_linear(const std::vector<LinearSlice>& slices, Tensor x, LinearStyle style,
                    const Epilogue& epilogue = {});

// A product of few channels, on which much depends.
struct SmallLinear {
  Weight::Role role = Weight::Role::kGate;
  bool bias = false;
  Activation activation = Activation::kIdentity;
  Element element = Element::kActivation;
};

// As local_linear, for a router, some gates or a classifier, which are never held quantized.
Tensor small_linear(const std::vector<LinearSlice>& slices, Tensor x, const SmallLinear& layer = {});

// A whole linear layer, whose ranks' parts are gathered.
Tensor linear(const Scope& scope, Tensor x, int outputs, LinearStyle style, const Epilogue& epilogue = {});

// The same for a convolution, whose windows are the rows of `x`.
Tensor convolution(const Scope& scope, Tensor x, int outputs, std::vector<int64_t> window, LinearStyle style,
                   const Epilogue& epilogue = {});

// The linear layer that ends a block. It is recorded when it is added to the residual stream, so the sum
// happens in the product's epilogue.
struct [[nodiscard]] Projection {
  Scope scope;
  Tensor input;
  LinearStyle style;
  float scale = 1;
};

Tensor operator+(Tensor residual, const Projection& projection);

// The projection by itself, for a branch that is scaled before it is added.
Tensor project(const Projection& projection, int outputs);

}  // namespace tenon
