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

  // There must be a free block. A cached one is taken only when no other is left: first those that no holder
  // has expected to be wanted again, and of either kind the least recently used.
  BlockId allocate();
  void retain(BlockId block);
  void release(BlockId block, bool is_wanted_again = true);

  // Makes a full block findable, unless a held one with the same content is. It takes the place of one that
  // nobody holds, which would be evicted sooner.
  void publish(BlockId block, const BlockHash& hash);
  // Undoes that for a held block whose content will not come after all.
  void withdraw(BlockId block);
  // For a published block that nobody holds: has it evicted before those that are wanted, or at once.
  void demote(BlockId block);
  void discard(BlockId block);
  std::optional<BlockId> find(const BlockHash& hash) const;

 private:
  struct Block {
    int holders = 0;
    bool is_wanted_again = false;
    std::optional<BlockHash> hash;
    std::list<BlockId>::iterator place;  // in its queue, while it has a hash and no holder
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

  std::list<BlockId>& queue_of(const Block& block) { return block.is_wanted_again ? wanted_ : unwanted_; }
  void evict(BlockId block);

  int capacity_ = 0;
  int held_ = 0;
  // Grows only when no empty block is left, since memory is committed on first use.
  std::vector<Block> blocks_;
  std::vector<BlockId> empty_;
  std::list<BlockId> unwanted_;  // cached, oldest first
  std::list<BlockId> wanted_;
  boost::unordered_flat_set<Entry, ByKey, std::equal_to<>> by_hash_;
};

}  // namespace tenon
