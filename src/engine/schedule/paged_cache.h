#pragma once

#include <optional>
#include "engine/schedule/block_pool.h"
#include "engine/schedule/cache_manager.h"

namespace tenon {

// One cache group's keys and values. A sequence holds the blocks that its next query sees, and room for its
// known tokens: all of them, or with a window at least a step's worth.
class PagedCache final : public CacheManager {
 public:
  // `most_blocks` is what a sequence may hold. `knows_forks` is whether some group has no window, and so
  // sees how much a sequence shares with earlier ones. `pool` must outlive it.
  PagedCache(BlockPool& pool, int index, CacheGroup group, int block_size, int most_blocks, bool knows_forks)
      : pool_(pool),
        index_(index),
        group_(group),
        block_size_(block_size),
        most_blocks_(most_blocks),
        knows_forks_(knows_forks) {}

  int longest_hit(Sequence& sequence, int limit) const override;
  bool has_room(Sequence& sequence, int hit, int& free_blocks) const override;
  void take_hit(Sequence& sequence, int hit) override;
  void advance(Sequence& sequence) override;
  int blocks_lacking(const Sequence& sequence, int tokens) const override;
  void grow(Sequence& sequence, int tokens) override;
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) override;
  void publish(Sequence& sequence, Range positions) override;
  void roll_back(Sequence& sequence) override;
  void release(Sequence& sequence) override;

 private:
  BlockHash name_of(Sequence& sequence, int block) const;
  std::optional<BlockId> find(Sequence& sequence, int block) const {
    return pool_.find(name_of(sequence, block));
  }
  Range blocks_of_hit(const Sequence& sequence, int hit) const;
  int end_for(int first, int tokens) const;
  bool is_wanted_again(const Sequence& sequence, int block) const;
  void drop_before(Sequence& sequence, int first);
  void drop_from(BlockTable& table, int end);

  BlockPool& pool_;
  int index_;
  CacheGroup group_;
  int block_size_;
  int most_blocks_;
  bool knows_forks_;
};

}  // namespace tenon
