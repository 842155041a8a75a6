#pragma once

#include <span>
#include <vector>
#include "engine/schedule/block_hash.h"
#include "engine/schedule/block_pool.h"

namespace tenon {

// The snapshots of recurrent state in a pool. Each is several blocks, which are evicted one by one, and is
// named by the hash of the block of tokens with which it ends.
class Snapshots {
 public:
  // `pool` must outlive it.
  Snapshots(BlockPool& pool, int blocks) : pool_(pool), blocks_(blocks) {}

  // Empty unless all of its blocks are there.
  std::vector<BlockId> find(const BlockHash& name) const;
  void publish(const BlockHash& name, std::span<const BlockId> blocks);
  // Makes it the most recently used.
  void refresh(const BlockHash& name);
  // See BlockPool. Blocks that are held are left alone.
  void demote(const BlockHash& name);
  void discard(const BlockHash& name);

 private:
  BlockPool& pool_;
  int blocks_;
};

}  // namespace tenon
