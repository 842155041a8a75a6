#pragma once

#include <memory>

#include "backend/cpu/kernels.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// Allocates and loads a draft model, which takes turns with the sampling rank of `model`. `draft`, `kernels`
// and `model` must outlive the result.
std::unique_ptr<Ranks> open_draft_ranks(const Plan& draft, const EngineOptions& options,
                                        const WeightSource& weights, const cpu::Kernels& kernels,
                                        Ranks& model);

}  // namespace tenon
