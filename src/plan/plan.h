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

// Every byte that one replica's ranks will hold, settled before any weight is read.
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
  SpeculationOptions speculation;
  PlanReport report;  // of all the replicas
  int replica = 0;
  // Of a draft model: one rank beside the sampling rank, whose cache has the same blocks.
  std::shared_ptr<const Plan> draft;

  // Where its ranks are among those of all the replicas.
  Range in_report() const { return Range{replica, replica + 1} * static_cast<int>(ranks.size()); }
  // Its own numbers for those of `all`, which counts as the report does. It may be empty.
  Range own(Range all) const;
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

// The first replica's plan, by a pure function. The report says whether the plan fits, and if not what would.
// Throws UsageError for options that are wrong in themselves. `draft` is the model in
// options.speculation.folder, if there is one.
Plan try_plan(const Model& model, const EngineOptions& options, const Host& host,
              const std::optional<Model>& draft = {});

// A plan for each replica, which this build can run on `host`. Throws UsageError, with advice, if they do not
// fit.
std::vector<Plan> plan_replicas(const Model& model, const EngineOptions& options, const Host& host,
                                const std::optional<Model>& draft = {});
// The first of those.
Plan make_plan(const Model& model, const EngineOptions& options, const Host& host,
               const std::optional<Model>& draft = {});

}  // namespace tenon
