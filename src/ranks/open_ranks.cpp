#include "ranks/open_ranks.h"

#include "backend/gpu/plugin.h"
#include "base/error.h"
#include "ranks/gpu_ranks.h"
#include "ranks/host_ranks.h"

namespace tenon {

std::unique_ptr<Ranks> open_ranks(const Plan& plan, const EngineOptions& options, const WeightSource& weights,
                                  const cpu::Kernels& kernels) {
  if (options.device != Device::kCpu) {
    gpu::Runtime* runtime = gpu::find_runtime();
    if (runtime == nullptr) throw UsageError("this Tenon was built without nvcc, and so has no GPU plug-in");
    return std::make_unique<GpuRanks>(*runtime, plan, options, weights, kernels);
  }
  return std::make_unique<HostRanks>(plan, weights, &kernels, place_on_numa_nodes(plan));
}

}  // namespace tenon
