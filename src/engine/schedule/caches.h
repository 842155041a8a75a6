#pragma once

#include <memory>
#include <vector>
#include "engine/schedule/block_pool.h"
#include "engine/schedule/cache_manager.h"
#include "engine/schedule/media_cache.h"
#include "engine/schedule/slot_manager.h"

namespace tenon {

struct CacheConfig {
  int block_size = 0;
  int blocks = 0;  // enough for the longest sequence
  std::vector<CacheGroup> groups{CacheGroup{}};
  bool prefix_caching = true;
  MediaCacheConfig media;
  int state_blocks = 0;  // for one recurrent state; none without such layers
  int adapter_slots = 0;
  bool whole_texts = false;  // see WholeTexts; there is then no prefix caching
};

// All of a model's caches, as one. The groups draw on one pool of blocks, so that neither long sequences nor
// short ones strand memory.
class Caches {
 public:
  Caches(const CacheConfig& config, int token_budget);

  // Before anything else is done with a sequence.
  void add(Sequence& sequence) const;

  // How many of its tokens every cache holds already, in whole blocks.
  int longest_hit(Sequence& sequence) const;
  // Has a sequence that is in no step go on from `hit`, if there is room for its known tokens.
  bool start_from(Sequence& sequence, int hit);
  // Finds room for its first `tokens`, if that leaves `spared` blocks free.
  bool grow(Sequence& sequence, int tokens, int spared = 0);

  // See CacheManager for these.
  bool lets_start(Sequence& sequence);
  std::vector<Sequence*> recall();
  void advance(Sequence& sequence);
  int reach(Sequence& sequence, int wanted, int limit, ScheduledStep& scheduled);
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled);
  void publish(Sequence& sequence, Range positions);
  void complete(const ScheduledStep& scheduled);
  void roll_back(Sequence& sequence);
  void release(Sequence& sequence);

  const BlockPool& pool() const { return pool_; }
  MediaCache& media() const { return *media_; }
  SlotManager& slots() const { return *slots_; }

 private:
  CacheConfig config_;
  BlockPool pool_;
  std::vector<std::unique_ptr<CacheManager>> managers_;
  SlotManager* slots_;
  MediaCache* media_;  // the last of them
};

}  // namespace tenon
