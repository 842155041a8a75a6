#pragma once

#include <functional>

#include "nn/scope.h"

namespace tenon {

using Layer = std::function<Tensor(const Scope& layer, int index, Tensor x)>;

// What ties a model's layers together, besides the residual stream.
struct LayerTies {
  int last_together = 0;      // this many of the last layers share caches, and so stay in one stage
  Tensor* carried = nullptr;  // what every layer reads; it goes along from stage to stage
};

// Passes `x` through the layers scope.0 to scope.(count - 1), dealing them out to the pipeline's stages. What
// comes before belongs to the first stage, and what comes after to the last.
Tensor through_layers(const Scope& scope, int count, Tensor x, const Layer& layer, LayerTies ties = {});

}  // namespace tenon
