#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"
#include "comm/threads/rank_threads.h"
#include "comm/threads/thread_communicator.h"
#include "engine/placement.h"
#include "plan/plan.h"

namespace tenon {

// The ranks of one pipeline stage, each with its threads, memory and weights. The thread that calls it acts
// as the first rank.
class Stage {
 public:
  // `plan` and `previous` must outlive it.
  Stage(const Plan& plan, int index, Cores cores, PlaceThread place, Stage* previous);

  // Without `kernels`, the reference back end does the work.
  void load(const WeightSource& weights, const cpu::Kernels* kernels);

  void run_body(const Step& step);
  RowsView run_head(const Step& step, Range chunk);

  // The first rank's, for the sampler.
  ThreadPool& pool() { return *pools_.front(); }
  std::span<std::byte> host_arena() { return backends_.front()->host_arena(); }

 private:
  ThreadCommunicator communicator_;
  RankThreads threads_;
  int first_rank_;
  std::span<const Plan::Rank> ranks_;
  Cores cores_;
  PlaceThread place_;
  std::vector<std::unique_ptr<ThreadPool>> pools_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace tenon
