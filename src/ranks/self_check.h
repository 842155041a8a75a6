#pragma once

#include "backend/cpu/kernels.h"
#include "checkpoint/adapter_weights.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// Those of the plan's that take different paths through the kernels. There is at least one.
std::vector<WeightFormat> kinds_of_format(const Plan& plan);

// A model that takes milliseconds, and the logits of steps that reach every path of its kernels.
Plan plan_tiny_model(EngineOptions options, const WeightFormat& format = {}, bool is_recurrent = false);
// Most of its layers are adapted, with ranks of up to 16.
AdapterWeights dummy_adapter(const Plan& plan, uint64_t seed);
// Its step for some positions of one sequence, with logits for each.
Step tiny_step(Range positions);
// If `adapted`, which is the ranks' plan, has a slot, they then do it again with an adapter.
void run_tiny_model(Ranks& ranks, const std::function<void(std::span<const float> logits)>& use,
                    const Plan* adapted = nullptr);

// Whether `kernels` give the reference's bits on a tiny model with these types.
bool matches_reference(const cpu::Kernels& kernels, const Bounds& bounds, const WeightFormat& format = {});

// The widest kernels that this processor runs and that pass that check. Throws UsageError if there are none.
const cpu::Kernels& choose_kernels(const Plan& plan);

}  // namespace tenon
