#pragma once

#include <span>

#include "backend/gpu/rank.h"
#include "backend/kernel_report.h"

namespace tenon::gpu {

// Runs every kernel that could do the ranks' work, drops those that give other bits than the plainest or that
// give up a wait, and has the ranks use the fastest of the rest. Work for which `seconds` leave no time keeps
// the portable kernels.
//
// The ranks are on one device, have their weights, and hold no sequence. Throws UsageError if the plan has
// FP8 inputs and the device has no right kernel for them.
KernelReport tune(Runtime& runtime, std::span<Rank* const> ranks, double seconds, bool may_launch_early);

}  // namespace tenon::gpu
