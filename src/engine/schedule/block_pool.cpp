#include "engine/schedule/block_pool.h"

#include <cstring>
#include <utility>

#include "base/error.h"

namespace tenon {
namespace {

uint32_t key_of(const BlockHash& hash) {
  uint32_t value = 0;
  std::memcpy(&value, hash.data(), sizeof value);
  return value;
}

}  // namespace

// Equals the entry of the block that has the whole of `hash`.
struct BlockPool::Query {
  uint32_t key;
  const BlockHash& hash;
  const std::vector<Block>& blocks;

  bool operator==(const Entry& entry) const { return key == entry.key && blocks[entry.block].hash == hash; }
};

BlockId BlockPool::allocate() {
  TENON_ASSERT(free_count() > 0);
  BlockId id = 0;
  if (!empty_.empty()) {
    id = empty_.back();
    empty_.pop_back();
  } else if (std::ssize(blocks_) < capacity_) {
    id = static_cast<BlockId>(blocks_.size());
    blocks_.emplace_back();
  } else {
    id = (unwanted_.empty() ? wanted_ : unwanted_).front();
    evict(id);
  }
  blocks_[id] = {.holders = 1};
  ++held_;
  return id;
}

void BlockPool::evict(BlockId id) {
  Block& block = blocks_[id];
  TENON_ASSERT(block.hash);
  queue_of(block).erase(block.place);
  by_hash_.erase(Entry{key_of(*block.hash), id});
  block.hash.reset();
}

void BlockPool::retain(BlockId id) {
  Block& block = blocks_[id];
  if (block.holders++ > 0) return;
  TENON_ASSERT(block.hash);
  queue_of(block).erase(block.place);
  ++held_;
}

void BlockPool::release(BlockId id, bool is_wanted_again) {
  Block& block = blocks_[id];
  TENON_ASSERT(block.holders > 0);
  block.is_wanted_again |= is_wanted_again;
  if (--block.holders > 0) return;
  --held_;
  if (block.hash) {
    block.place = queue_of(block).insert(queue_of(block).end(), id);
  } else {
    empty_.push_back(id);
  }
}

void BlockPool::publish(BlockId id, const BlockHash& hash) {
  TENON_ASSERT(is_held(id) && blocks_[id].hash.value_or(hash) == hash);
  if (const std::optional<BlockId> copy = find(hash)) {
    if (is_held(*copy)) return;
    blocks_[id].is_wanted_again = blocks_[*copy].is_wanted_again;
    discard(*copy);
  }
  by_hash_.insert({key_of(hash), id});
  blocks_[id].hash = hash;
}

void BlockPool::withdraw(BlockId id) {
  TENON_ASSERT(is_held(id));
  if (const auto hash = std::exchange(blocks_[id].hash, std::nullopt))
    by_hash_.erase(Entry{key_of(*hash), id});
}

void BlockPool::demote(BlockId id) {
  Block& block = blocks_[id];
  unwanted_.splice(unwanted_.end(), queue_of(block), block.place);
  block.is_wanted_again = false;
}

void BlockPool::discard(BlockId id) {
  evict(id);
  empty_.push_back(id);
}

std::optional<BlockId> BlockPool::find(const BlockHash& hash) const {
  const auto found = by_hash_.find(Query{key_of(hash), hash, blocks_});
  return found == by_hash_.end() ? std::nullopt : std::optional(found->block);
}

}  // namespace tenon
