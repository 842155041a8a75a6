#pragma once

#include "engine/schedule/scheduled_step.h"
#include "engine/schedule/sequence.h"

namespace tenon {

// Keeps the books of one kind of cache. A `hit` counts the tokens that a sequence need not compute, in whole
// blocks. The defaults suit a cache that has no say in the matter.
class CacheManager {
 public:
  CacheManager() = default;
  virtual ~CacheManager() = default;
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  // Whether a sequence whose turn has come may start. If not, it waits aside, where it holds nobody up, until
  // recall() adds it to a list.
  virtual bool lets_start(Sequence& /*sequence*/) { return true; }
  virtual void recall(std::vector<Sequence*>& /*sequences*/) {}

  // Up to `limit`. The blocks that the sequence has computed itself always count.
  virtual int longest_hit(Sequence& /*sequence*/, int limit) const { return limit; }
  // Whether the sequence could go on from `hit`. It takes what that needs of the pool off `free_blocks`.
  virtual bool has_room(Sequence& sequence, int hit, int& free_blocks) const = 0;
  // Holds what makes up the hit. It takes no block from the pool, where one might be another manager's hit.
  virtual void take_hit(Sequence& sequence, int hit) = 0;

  // Gives back what the sequence has left behind.
  virtual void advance(Sequence& /*sequence*/) {}
  // How many more blocks of the pool it needs for its first `tokens`, and takes them.
  virtual int blocks_lacking(const Sequence& /*sequence*/, int /*tokens*/) const { return 0; }
  virtual void grow(Sequence& /*sequence*/, int /*tokens*/) {}

  // Where the sequence's part of a step can end: `wanted` if it can, and never past `limit`.
  virtual int reach(Sequence& /*sequence*/, int wanted, int /*limit*/, ScheduledStep& /*scheduled*/) {
    return wanted;
  }
  // Adds what the step's last rows need, which are the sequence's `positions`.
  virtual void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) = 0;
  // Makes what `positions` complete findable.
  virtual void publish(Sequence& /*sequence*/, Range /*positions*/) {}
  virtual void complete(const ScheduledStep& /*scheduled*/) {}

  // Gives back what lies past the sequence's known tokens.
  virtual void roll_back(Sequence& /*sequence*/) {}
  virtual void release(Sequence& sequence) = 0;
};

}  // namespace tenon
