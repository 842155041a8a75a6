#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include "engine/runner.h"
#include "ranks/load/counted_weights.h"

namespace tenon {

// Makes an engine's runner, at first and again after sleep or with other weights. One thread at a time uses
// it.
class RunnerLoader {
 public:
  // Its arguments must outlive it.
  RunnerLoader(const EngineOptions& options, const Model& model, const std::optional<Model>& draft,
               const Plan& plan, const cpu::Kernels& kernels, Runner::Hooks hooks);

  // Takes the weights in `folder` for the next load, having checked every name and shape. If it throws
  // ModelError, nothing has changed.
  void choose(const std::filesystem::path& folder);
  const std::filesystem::path& folder() const { return folder_; }

  // Without sleep mode the files are then closed, and another load needs another choice.
  std::unique_ptr<Runner> load(const CountedWeights::Listener& on_loading = {});
  const std::vector<KernelReport>& kernel_reports() const { return kernel_reports_; }

 private:
  const EngineOptions& options_;
  const Model& model_;
  const std::optional<Model>& draft_;
  const Plan& plan_;
  const cpu::Kernels& kernels_;
  const Runner::Hooks hooks_;
  std::filesystem::path folder_;
  std::unique_ptr<WeightSource> weights_;
  std::unique_ptr<WeightSource> draft_weights_;
  std::vector<KernelReport> kernel_reports_;
};

class Job;

// Null for an engine that has all of its ranks in this process.
Job* job_of(const EngineOptions& options);

}  // namespace tenon
