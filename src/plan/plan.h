#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/layout.h"
#include "models/model.h"
#include "plan/host.h"
#include "plan/media_rules.h"
#include "plan/report.h"

namespace tenon {

// Every byte that the ranks will hold, settled before any weight is read.
struct Plan {
  struct Rank {
    Program program;
    RankLayout layout;
    int threads = 1;  // for a GPU, those that load its weights and sample on the host
    DeviceId device;
  };

  Bounds bounds;
  std::vector<Rank> ranks;  // stage by stage, and then those that only encode
  int blocks = 0;           // of the pool
  int pages = 0;            // of the cross cache
  std::optional<MediaRules> media;
  PlanReport report;
  // Of a draft model: one rank beside the sampling rank, whose cache has the same blocks.
  std::shared_ptr<const Plan> draft;

  int threads() const;
  int stages() const { return report.pipeline_parallel_size; }
  Range ranks_of_stage(int stage) const { return Range{stage, stage + 1} * report.tensor_parallel_size; }
  // Empty unless the encoder has ranks of its own.
  Range encoder_ranks() const { return {ranks_of_stage(stages()).begin, static_cast<int>(ranks.size())}; }
  // Those of `range`, or all if it is empty.
  std::span<const Rank> ranks_in(Range range) const {
    return range.empty() ? std::span(ranks) : std::span(ranks).subspan(range.begin, range.size());
  }
  // The rank that gets the logits.
  const Rank& sampling_rank() const { return ranks[ranks_of_stage(stages() - 1).begin]; }
  int vocabulary() const { return sampling_rank().program.tensors[sampling_rank().program.logits].width; }
};

Host this_host();

// A pure function. The report says whether the plan fits, and if not what would. Throws UsageError for
// options that are wrong in themselves. `draft` is the model in options.speculation.folder, if there is one.
Plan try_plan(const Model& model, const EngineOptions& options, const Host& host,
              const std::optional<Model>& draft = {});

// A plan that this build can run on `host`. Throws UsageError, with advice, if there is none.
Plan make_plan(const Model& model, const EngineOptions& options, const Host& host,
               const std::optional<Model>& draft = {});

}  // namespace tenon
