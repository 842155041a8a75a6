#pragma once

#include <functional>

#include "nn/scope.h"

namespace tenon {

using Layer = std::function<Tensor(const Scope& layer, int index, Tensor x)>;

// Passes `x` through the layers scope.0 to scope.(count - 1), dealing them out to the pipeline's stages. What
// comes before belongs to the first stage, and what comes after to the last.
Tensor through_layers(const Scope& scope, int count, Tensor x, const Layer& layer);

}  // namespace tenon
