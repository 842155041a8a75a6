#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "backend/host/tail.h"
#include "base/thread_pool.h"
#include "comm/threads/rank_threads.h"
#include "comm/threads/thread_communicator.h"
#include "plan/plan.h"
#include "ranks/encoder_cursor.h"
#include "ranks/placement.h"
#include "ranks/ranks.h"

namespace tenon {

// Whether the threads of all the ranks in `process` have a processor each.
Cores cores_of(const Plan& plan, int process = 0);

// The ranks of one pipeline stage, or those that only encode, each with its threads, memory and weights. The
// thread that calls it acts as the first rank.
class Stage {
 public:
  using UseFeatures = std::function<void(FeatureBlocks blocks, RowsView features)>;

  // In a job, `ranks` may be only some of the stage's, and `across` reaches the rest and the other stages.
  // `plan`, `previous` and `across` must outlive it.
  Stage(const Plan& plan, Range ranks, Cores cores, PlaceThread place, Stage* previous,
        Communicator* across = nullptr);

  // Without `kernels`, the reference back end does the work.
  void load(const WeightSource& weights, const cpu::Kernels* kernels);

  // One pass on all of the ranks, or if they are replicas at most one on each.
  void encode(std::span<const EncoderPass> passes, const UseFeatures& use);
  // The next slice of that. Says whether it was the last.
  bool encode_slice(std::span<const EncoderPass> passes, const UseFeatures& use);
  void rewind_encoder() {
    for (EncoderCursor& cursor : cursors_) cursor.rewind();
  }
  void store_features(FeatureBlocks blocks, RowsView features);
  void store_adapter(int slot, const AdapterWeights& weights);

  void run_body(const Step& step);
  RowsView run_head(const Step& step, Range chunk);
  RowsView probed(int rank, TensorId id) const { return backends_[rank]->probed(id); }

  void append_progress(std::vector<RankProgress>& ranks) const {
    for (const std::unique_ptr<Backend>& backend : backends_) ranks.push_back(backend->progress());
  }

  // The first rank's, for the sampler.
  ThreadPool& pool() { return *pools_.front(); }
  std::span<std::byte> host_arena() { return backends_.front()->host_arena(); }

 private:
  void place_caller();

  // The engine's thread may come to encode while the stage's own is still leaving its last step.
  std::mutex turn_;
  bool replicas_;
  ThreadCommunicator communicator_;
  Communicator& exchanges_;
  RankThreads threads_;
  int first_rank_;
  std::span<const Plan::Rank> ranks_;
  Cores cores_;
  PlaceThread place_;
  std::vector<EncoderCursor> cursors_;
  std::vector<host::Tail> tails_;
  std::vector<std::unique_ptr<ThreadPool>> pools_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace tenon
