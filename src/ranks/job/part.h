#pragma once

#include <memory>

#include "backend/cpu/kernels.h"
#include "comm/job/links.h"
#include "ranks/job/job_map.h"
#include "ranks/ranks.h"

namespace tenon {

// One process's ranks of one stage. Every process that has a part of the stage makes the same calls.
class Part {
 public:
  using UseFeatures = std::function<void(FeatureBlocks blocks, RowsView features)>;

  virtual ~Part() = default;

  // Takes the step from the stage before, and hands it on. Only the part with the sampling rank calls `use`
  // and returns samples.
  virtual std::span<const Sampled> run(const Step& step, const Ranks::UseLogits& use) = 0;

  // The passes that it computes, whose outputs it stores for its own ranks. `use`, if there is one, gets them
  // too, perhaps on several threads at once.
  virtual void encode(std::span<const EncoderPass> passes, const UseFeatures& use) = 0;
  virtual void store_features(FeatureBlocks blocks, RowsView features) = 0;
  virtual void store_adapter(int slot, const AdapterWeights& weights) = 0;

  virtual void append_progress(std::vector<RankProgress>& ranks) const = 0;
  virtual std::vector<KernelReport> kernel_reports() const { return {}; }
};

// What it takes to make a process's parts. All of it but the weights must outlive them.
struct PartSite {
  const JobMap& map;
  const EngineOptions& options;
  const WeightSource& weights;
  const cpu::Kernels& kernels;
  Links& links;
};

// Each allocates this process's ranks of `stage`, and loads their weights. A process's parts must be opened
// at the same time, on threads of their own, since those on GPUs wait for their neighbours.
std::unique_ptr<Part> open_cpu_part(const PartSite& site, int stage);
std::unique_ptr<Part> open_gpu_part(const PartSite& site, int stage);

}  // namespace tenon
