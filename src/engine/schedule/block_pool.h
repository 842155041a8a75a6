#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "engine/schedule/block_hash.h"
#include "graph/step.h"

namespace tenon {

// The blocks of one cache group: who holds them, and which can be found again by their hash.
class BlockPool {
 public:
  BlockPool() = default;
  explicit BlockPool(int capacity) : capacity_(capacity) {}

  int capacity() const { return capacity_; }
  // Blocks that nobody holds, cached or not.
  int free_count() const { return capacity_ - held_; }
  int holders(BlockId block) const { return blocks_[block].holders; }
  bool is_held(BlockId block) const { return holders(block) > 0; }

  // There must be a free block. A cached one is taken only when no other is left, the least recently used
  // first.
  BlockId allocate();
  void retain(BlockId block);
  void release(BlockId block);

  // Makes a full block findable, unless another with the same content already is.
  void publish(BlockId block, const BlockHash& hash);
  // Undoes that for a held block whose content will not come after all.
  void withdraw(BlockId block);
  std::optional<BlockId> find(const BlockHash& hash) const;

 private:
  struct Block {
    int holders = 0;
    std::optional<BlockHash> hash;
    std::list<BlockId>::iterator place;  // in cached_, while it has a hash and no holder
  };
  // A published block. Only the start of its hash is here, so that a large index fits the processor's cache.
  struct Entry {
    uint32_t key = 0;
    BlockId block = 0;

    bool operator==(const Entry&) const = default;
  };
  struct Query;
  struct ByKey {
    using is_transparent = void;
    size_t operator()(const auto& entry_or_query) const { return entry_or_query.key; }
  };

  int capacity_ = 0;
  int held_ = 0;
  // Grows only when no empty block is left, since memory is committed on first use.
  std::vector<Block> blocks_;
  std::vector<BlockId> empty_;
  std::list<BlockId> cached_;  // oldest first
  boost::unordered_flat_set<Entry, ByKey, std::equal_to<>> by_hash_;
};

}  // namespace tenon
