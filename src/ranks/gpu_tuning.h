#pragma once

#include <span>
#include <vector>

#include "backend/gpu/rank.h"
#include "backend/kernel_report.h"

namespace tenon {

// Checks and tunes the kernels of every device that these ranks are on, all at once, and logs what it finds.
// See gpu::tune().
std::vector<KernelReport> tune_gpus(gpu::Runtime& runtime, std::span<gpu::Rank* const> ranks, double seconds,
                                    bool may_launch_early);

}  // namespace tenon
