#pragma once

#include <filesystem>
#include <memory>

#include "plan/plan.h"

namespace tenon {

// The model whose weights are about to be loaded from `folder`. Throws ModelError.
Model open_model(const std::filesystem::path& folder, const EngineOptions& options);

// The weights that `options` ask for, checked against the plan before any memory is taken. Throws ModelError.
std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder, const EngineOptions& options,
                                           const Model& model, const Plan& plan);

}  // namespace tenon
