#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/block_pool.h"
#include "engine/sequence.h"

namespace tenon {

struct SchedulerConfig {
  int token_budget = 0;
  int max_sequences = 0;
  int block_size = 0;
  PerCacheGroup<int> blocks;  // enough for the longest sequence
  bool prefix_caching = true;
  bool chunked_prefill = true;
  int stages = 1;  // how many steps it takes to keep the pipeline full
};

// A step, and whose each part of it is.
struct ScheduledStep {
  struct LogitUse {
    RequestId id = 0;
    int position = 0;
    bool samples = false;  // otherwise it scores the prompt's next token
  };

  Step step;
  std::vector<RequestId> requests;  // one for each of step.sequences
  std::vector<LogitUse> logits;     // one for each of step.logit_rows
};

// One rule: each sequence's scheduled tokens chase its known tokens, under one budget for each step.
// Several steps may be outstanding. They must run, and be applied, in the order in which they were scheduled.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerConfig& config);

  void add(Sequence sequence);
  // Its blocks are freed once no outstanding step uses them.
  void remove(RequestId id);

  // The step has no rows if there is nothing to do until an outstanding one is applied.
  ScheduledStep schedule();
  // `tokens` has an entry for each logit row; those of rows that sample are appended to their sequences.
  void apply(const ScheduledStep& scheduled, std::span<const TokenId> tokens);

  const Sequence& sequence(RequestId id) const { return sequences_.at(id); }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  uint64_t preemptions() const { return preemptions_; }
  const BlockPool& pool() const { return pools_[CacheGroup::kSelf]; }

 private:
  using Queue = std::map<std::pair<int64_t, RequestId>, Sequence*>;

  BlockPool& self_pool() { return pools_[CacheGroup::kSelf]; }
  bool grow_or_preempt(Sequence& sequence);
  bool admit(Sequence& sequence, int budget);
  std::vector<BlockId> cached_prefix(Sequence& sequence);
  const BlockHash& hash_of(Sequence& sequence, int block) const;
  int blocks_for(const Sequence& sequence) const { return ceil_div(sequence.known(), config_.block_size); }
  int take(Sequence& sequence, int budget, ScheduledStep& scheduled);
  void release_blocks(Sequence& sequence);
  void drop_if_idle(Sequence& sequence);

  SchedulerConfig config_;
  PerCacheGroup<BlockPool> pools_;
  std::unordered_map<RequestId, Sequence> sequences_;
  Queue running_;
  Queue waiting_;
  uint64_t preemptions_ = 0;
};

}  // namespace tenon
