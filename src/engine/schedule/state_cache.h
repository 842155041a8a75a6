#pragma once

#include <array>
#include <map>
#include <unordered_map>
#include <vector>
#include "engine/schedule/cache_manager.h"
#include "engine/schedule/snapshots.h"

namespace tenon {

// Recurrent state, in blocks of the pool. A sequence takes its own at admission. A prefix hit needs a
// snapshot of that very position, so steps save one wherever another sequence is likely to go on from: at a
// fork, where the sequence left a cached prefix; near the end of its prompt; and at the last whole block of
// its reply.
class StateCache final : public CacheManager {
 public:
  // A state takes `blocks`. `pool` must outlive it.
  StateCache(BlockPool& pool, int blocks, int block_size, bool takes_snapshots)
      : pool_(pool),
        snapshots_(pool, blocks),
        blocks_(blocks),
        block_size_(block_size),
        takes_snapshots_(takes_snapshots) {}

  int longest_hit(Sequence& sequence, int limit) const override;
  // A sequence waits, here and in reach(), for a snapshot of its fork that another is about to save.
  bool has_room(Sequence& sequence, int hit, int& free_blocks) const override;
  void take_hit(Sequence& sequence, int hit) override;
  int blocks_lacking(const Sequence& sequence, int tokens) const override;
  void grow(Sequence& sequence, int tokens) override;
  int reach(Sequence& sequence, int wanted, int limit, ScheduledStep& scheduled) override;
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) override;
  void complete(const ScheduledStep& scheduled) override;
  void release(Sequence& sequence) override;

 private:
  // What a running sequence holds.
  struct Holding {
    Sequence* sequence = nullptr;
    std::vector<BlockId> own;
    int settled = 0;              // the tokens that its state has taken in
    std::vector<BlockId> source;  // the snapshot that it goes on from, until a step does
    int fork = 0;                 // where it has promised a snapshot, if it has
    std::vector<BlockId> for_fork;
    int hit = 0;
    std::vector<BlockId> kept;  // a snapshot that others share, which it holds as it does that prefix's keys
    std::array<int, 2> in_reply{};  // the positions of its latest snapshots there, the older first
  };

  const BlockHash& name_at(Sequence& sequence, int position) const {
    return hash_of(sequence, position / block_size_ - 1, block_size_);
  }
  std::vector<BlockId> allocate();
  bool can_spare_snapshot() const;
  void give_back(std::span<const BlockId> blocks);
  bool is_new(const BlockHash& name) const {
    return !promised_.contains(name) && snapshots_.find(name).empty();
  }
  bool should_wait(Sequence& sequence, int computed) const;
  void keep(Holding& holding, std::span<const BlockId> snapshot);
  int position_in_prompt(const Sequence& sequence) const;
  void promise_fork(Holding& holding);
  void drop_promise(Holding& holding);
  void save_snapshots(Holding& holding, int settled, Step& step);

  BlockPool& pool_;
  Snapshots snapshots_;
  int blocks_;
  int block_size_;
  bool takes_snapshots_;
  std::unordered_map<RequestId, Holding> holdings_;
  // The snapshots of prompts that are yet to be published, and who will save each; null once a step has it.
  std::map<BlockHash, const Sequence*> promised_;
};

}  // namespace tenon
