#include "engine/schedule/snapshots.h"

namespace tenon {

namespace {

// Cache groups change a hash's first byte, so the parts of a snapshot change the next three.
BlockHash name_of_part(BlockHash name, int part) {
  for (int i = 0; i < 3; ++i) name[1 + i] ^= static_cast<BlockHash::value_type>((part + 1) >> (8 * i));
  return name;
}

}  // namespace

std::vector<BlockId> Snapshots::find(const BlockHash& name) const {
  std::vector<BlockId> blocks;
  for (int part = 0; part < blocks_; ++part) {
    const std::optional<BlockId> block = pool_.find(name_of_part(name, part));
    if (!block) return {};
    blocks.push_back(*block);
  }
  return blocks;
}

void Snapshots::publish(const BlockHash& name, std::span<const BlockId> blocks) {
  for (int part = 0; part < blocks_; ++part) pool_.publish(blocks[part], name_of_part(name, part));
}

void Snapshots::refresh(const BlockHash& name) {
  for (const BlockId block : find(name)) {
    pool_.retain(block);
    pool_.release(block);
  }
}

void Snapshots::demote(const BlockHash& name) {
  for (const BlockId block : find(name)) {
    if (!pool_.is_held(block)) pool_.demote(block);
  }
}

void Snapshots::discard(const BlockHash& name) {
  for (const BlockId block : find(name)) {
    if (!pool_.is_held(block)) pool_.discard(block);
  }
}

}  // namespace tenon
