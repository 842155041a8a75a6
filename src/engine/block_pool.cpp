#include "engine/block_pool.h"

#include <cstring>
#include <utility>

#include "base/error.h"

namespace tenon {

size_t BlockPool::FirstBytes::operator()(const BlockHash& hash) const {
  size_t value = 0;
  std::memcpy(&value, hash.data(), sizeof value);
  return value;
}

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
    id = cached_.front();
    cached_.pop_front();
    by_hash_.erase(*blocks_[id].hash);
  }
  blocks_[id] = {.holders = 1};
  ++held_;
  return id;
}

void BlockPool::retain(BlockId id) {
  Block& block = blocks_[id];
  if (block.holders++ > 0) return;
  TENON_ASSERT(block.hash);
  cached_.erase(block.place);
  ++held_;
}

void BlockPool::release(BlockId id) {
  Block& block = blocks_[id];
  TENON_ASSERT(block.holders > 0);
  if (--block.holders > 0) return;
  --held_;
  if (block.hash) {
    block.place = cached_.insert(cached_.end(), id);
  } else {
    empty_.push_back(id);
  }
}

void BlockPool::publish(BlockId id, const BlockHash& hash) {
  TENON_ASSERT(is_held(id) && !blocks_[id].hash);
  if (by_hash_.emplace(hash, id).second) blocks_[id].hash = hash;
}

void BlockPool::withdraw(BlockId id) {
  TENON_ASSERT(is_held(id));
  if (const auto hash = std::exchange(blocks_[id].hash, std::nullopt)) by_hash_.erase(*hash);
}

std::optional<BlockId> BlockPool::find(const BlockHash& hash) const {
  const auto found = by_hash_.find(hash);
  return found == by_hash_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tenon
