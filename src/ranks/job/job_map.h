#pragma once

#include <vector>

#include "comm/job/links.h"
#include "plan/plan.h"

namespace tenon {

// Which process holds which of a replica's ranks. The encoder's own ranks count as one more stage, after the
// last.
class JobMap {
 public:
  // `plan` must outlive it.
  JobMap(const Plan& plan, const EngineOptions& options);

  const Plan& plan() const { return plan_; }
  int processes() const { return static_cast<int>(shares_.size()); }
  // It is empty if the process has only other replicas.
  Range share(int process) const { return shares_[process]; }
  int process_of(int rank) const;
  // Of the messages about a stage. Those about the whole replica take its first stage's.
  int channel(int stage) const { return plan_.replica * (plan_.stages() + 1) + stage; }
  Line line(int peer, Line::Topic topic, int stage = 0) const { return {peer, topic, channel(stage)}; }

  Range ranks_of(int stage) const {
    return stage < plan_.stages() ? plan_.ranks_of_stage(stage) : plan_.encoder_ranks();
  }
  Range held(int process, int stage) const { return ranks_of(stage) & share(process); }
  int sampling_process() const { return process_of(ranks_of(plan_.stages() - 1).begin); }
  // Who hands a stage's input to a process that holds some of it: itself, if it has that input too.
  int feeder_of(int process, int stage) const;

  int encoding_stage() const { return plan_.encoder_ranks().empty() ? 0 : plan_.stages(); }
  // `pass` counts the pieces that are encoded at once, which are dealt to the replicas in turn.
  bool computes(int process, int pass) const;
  int source_of(int pass) const {
    return process_of(ranks_of(encoding_stage()).begin + pass % plan_.media->replicas);
  }
  bool reads_features(Range ranks) const;
  bool reads_features(int process) const { return reads_features(share(process)); }

 private:
  const Plan& plan_;
  std::vector<Range> shares_;
};

}  // namespace tenon
