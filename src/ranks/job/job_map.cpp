#include "ranks/job/job_map.h"

#include <algorithm>

#include "plan/processes.h"

namespace tenon {

JobMap::JobMap(const Plan& plan, const EngineOptions& options)
    : plan_(plan), shares_(ranks_by_process(options)) {
  for (Range& share : shares_) share = plan.own(share);
}

int JobMap::process_of(int rank) const { return tenon::process_of(shares_, rank); }

int JobMap::feeder_of(int process, int stage) const {
  if (!held(process, stage - 1).empty()) return process;
  return process_of(held(process, stage).begin - ranks_of(stage).size());
}

bool JobMap::computes(int process, int pass) const {
  return plan_.media->replicas > 1 ? process == source_of(pass) : !held(process, encoding_stage()).empty();
}

bool JobMap::reads_features(Range ranks) const {
  return !ranks.empty() && std::ranges::any_of(plan_.ranks_in(ranks), [](const Plan::Rank& rank) {
    return rank.program.reads_features;
  });
}

}  // namespace tenon
