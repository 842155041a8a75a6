#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"
#include "comm/threads/rank_threads.h"
#include "comm/threads/thread_communicator.h"
#include "plan/plan.h"

namespace tenon {

// A plan made real: each rank with its threads, memory and weights.
class Ranks {
 public:
  // `plan` must outlive it. Without `kernels`, the reference back end does the work.
  Ranks(const Plan& plan, const WeightSource& weights, const cpu::Kernels* kernels);

  // Runs a step, and calls `use(logits, chunk)` for each chunk of its logit rows.
  void run(const Step& step, const std::function<void(RowsView logits, Range chunk)>& use);

  // The first rank's threads, which are idle during `use`, and the sampler's scratch for one of them.
  ThreadPool& sampler_pool() { return *pools_.front(); }
  float* sampler_scratch(int lane);

 private:
  const Plan& plan_;
  Cores cores_;
  ThreadCommunicator communicator_;
  RankThreads threads_;
  std::vector<std::unique_ptr<ThreadPool>> pools_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace tenon
