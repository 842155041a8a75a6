#pragma once

#include "backend/cpu/kernels.h"
#include "plan/plan.h"

namespace tenon {

// Runs a tiny model, split over each replica's GPUs in `process`, and throws UsageError unless it agrees with
// the reference to within rounding, and samples as the CPU does.
void check_gpus(std::span<const Plan> replicas, const EngineOptions& options, const cpu::Kernels& kernels,
                int process = 0);

}  // namespace tenon
