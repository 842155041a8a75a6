#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "backend/cpu/kernels.h"
#include "comm/job/job.h"
#include "ranks/load/counted_weights.h"
#include "ranks/ranks.h"

// A job's start, once every process has the configuration. Each plans and sends a proof; if all agree, each
// loads its share and says so. Whatever goes wrong on any host is thrown in the first process, by name.
namespace tenon {

// In the first process, it returns each replica's ranks. `replicas`, `options` and `kernels` must outlive the
// result. Throws UsageError or ModelError.
std::vector<std::unique_ptr<Ranks>> lead_ranks(Job& job, const std::filesystem::path& folder,
                                               const EngineOptions& options, std::span<const Plan> replicas,
                                               const WeightSource& weights, const cpu::Kernels& kernels,
                                               const CountedWeights::Listener& on_loading);

// In each of the others, which then serves until the job ends it. `find_files` gives the model's folder on
// this host, and may change options.linked_models to match.
[[noreturn]] void follow_ranks(Job& job, EngineOptions options,
                               const std::function<std::filesystem::path(EngineOptions&)>& find_files);

}  // namespace tenon
