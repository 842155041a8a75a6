#pragma once

#include "backend/cpu/kernels.h"
#include "plan/plan.h"

namespace tenon {

// Runs a tiny model, split over all of the plan's GPUs, and throws UsageError unless it agrees with the
// reference to within rounding, and samples as the CPU does. In a job, `ranks` are this process's.
void check_gpus(const Plan& plan, const EngineOptions& options, const cpu::Kernels& kernels,
                Range ranks = {});

}  // namespace tenon
