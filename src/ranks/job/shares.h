#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>
#include "ranks/job/share.h"

namespace tenon {

// All that this process holds of a job: its share of each replica that has ranks here.
class Shares {
 public:
  // Loads the weights. Its other arguments must outlive it.
  Shares(Job& job, std::span<const Plan> replicas, const EngineOptions& options, const WeightSource& weights,
         const cpu::Kernels& kernels);

  const JobMap& map(int replica) const { return maps_[replica]; }
  std::vector<KernelReport> kernel_reports(int replica) const;
  // Of all of a replica's ranks, wherever they are. Any thread of the first process may ask.
  std::vector<RankProgress> progress(int replica) const;

 private:
  std::vector<RankProgress> own_progress() const;

  Job& job_;
  std::vector<Range> ranks_by_process_;
  std::deque<JobMap> maps_;
  std::vector<std::unique_ptr<Share>> shares_;  // null for a replica that is elsewhere
  Job::Lease report_;
};

}  // namespace tenon
