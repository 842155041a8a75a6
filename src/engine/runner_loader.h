#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include "engine/runner.h"
#include "ranks/load/counted_weights.h"

namespace tenon {

// Makes the runners of an engine's replicas, at first and again after sleep or with other weights. One thread
// at a time uses it.
class RunnerLoader {
 public:
  // Opens the weights in `folder`, and checks every name and shape. Its other arguments must outlive it.
  RunnerLoader(const std::filesystem::path& folder, const EngineOptions& options, const Model& model,
               const std::optional<Model>& draft, std::span<const Plan> plans, const cpu::Kernels& kernels);

  // Takes the weights in `folder` for the next load, after the same checks. If it throws ModelError, nothing
  // has changed.
  void choose(const std::filesystem::path& folder);

  // One for each plan, with its hooks. Without sleep mode the files are then closed, and another load needs
  // another choice.
  std::vector<std::unique_ptr<Runner>> load(std::span<const Runner::Hooks> hooks,
                                            const CountedWeights::Listener& on_loading = {});
  const std::vector<KernelReport>& kernel_reports() const { return kernel_reports_; }

 private:
  void open(const std::filesystem::path& folder, const EngineOptions& options);
  std::vector<std::unique_ptr<Ranks>> open_replicas(const CountedWeights::Listener& on_loading) const;

  const EngineOptions& options_;
  const Model& model_;
  const std::optional<Model>& draft_;
  const std::span<const Plan> plans_;
  const cpu::Kernels& kernels_;
  std::filesystem::path folder_;
  std::unique_ptr<WeightSource> weights_;
  std::unique_ptr<WeightSource> draft_weights_;
  std::vector<KernelReport> kernel_reports_;
};

class Job;

// Null for an engine that has all of its ranks in this process.
Job* job_of(const EngineOptions& options);

}  // namespace tenon
