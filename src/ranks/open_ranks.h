#pragma once

#include <memory>

#include "backend/cpu/kernels.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// Allocates the plan on its devices and loads the weights. `plan` and `kernels` must outlive the result.
std::unique_ptr<Ranks> open_ranks(const Plan& plan, const EngineOptions& options, const WeightSource& weights,
                                  const cpu::Kernels& kernels);

}  // namespace tenon
