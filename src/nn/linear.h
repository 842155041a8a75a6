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
};

// What is done to a product before it is stored.
struct Epilogue {
  Activation activation = Activation::kIdentity;
  float limit = 0;     // of kGegelu
  bool gated = false;  // the slices are gate and up
  Tensor residual;
};

// One product that computes the given slices, side by side, on this rank.
Tensor local_linear(const std::vector<LinearSlice>& slices, Tensor x, LinearStyle style,
                    const Epilogue& epilogue = {});

// The linear layer that ends a block. It is recorded when it is added to the residual stream, so the sum
// happens in the product's epilogue.
struct [[nodiscard]] Projection {
  Scope scope;
  Tensor input;
  LinearStyle style;
};

Tensor operator+(Tensor residual, const Projection& projection);

}  // namespace tenon
