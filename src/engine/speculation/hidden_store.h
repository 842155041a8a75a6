#pragma once

#include <unordered_map>
#include <vector>
#include "engine/schedule/scheduler.h"
#include "plan/plan.h"

namespace tenon {

// Says where the ranks keep the hidden states that a draft head pairs with later tokens; see HiddenLink. A
// block's last position has the block's own row, and so lasts as long as the prefix that it ends. A running
// sequence's other latest positions take turns in a ring.
class HiddenStore {
 public:
  explicit HiddenStore(const Plan& plan);

  // Fills step.hidden. `requests` has an entry for each of the step's sequences.
  void link(std::span<const RequestId> requests, const Scheduler& scheduler, Step& step);
  // Rings are as many as the sequences of a step, and more than that may run.
  bool has_ring(RequestId id) const { return rings_.contains(id); }
  // Steps run in order, so the next may take its ring at once.
  void release(RequestId id);

 private:
  int ring_of(RequestId id);
  void take_back_rings(const Scheduler& scheduler);

  int block_size_;
  int ring_rows_;
  CacheGroup group_;
  std::unordered_map<RequestId, int> rings_;  // their first rows
  std::vector<int> free_rings_;
};

}  // namespace tenon
