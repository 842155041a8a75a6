#pragma once

#include <algorithm>
#include <cstdint>
#include "base/range.h"

namespace tenon {

using BlockId = int32_t;

enum class CacheKind : uint8_t {
  kSelf,     // a sequence's own keys and values, in the blocks of a CacheGroup
  kCross,    // pages, each with the keys and values of one whole image or clip
  kEncoder,  // one such page, which lies in the arena and lasts for one layer
};

// Self-attention layers that share a block table. All of a model's groups draw on one pool, so a block holds
// the layers of whichever group has taken it.
struct CacheGroup {
  int window = 0;  // how many positions a query sees; 0 for all
  // Kernels read whole segments of positions, so a window keeps the one in which it begins.
  int segment = 128;
  // A text encoder's keys and values last for one layer. They lie in the arena, and each step numbers its
  // own blocks, so the group takes none of the pool.
  bool transient = false;

  // The first block that a query at `position` reads.
  int first_block(int position, int block_size) const {
    return window == 0 ? 0 : std::max(0, position + 1 - window) / segment * segment / block_size;
  }
  // The most that a sequence of `length` holds, if a step takes up to `tokens` of it.
  int most_blocks(int length, int tokens, int block_size) const {
    if (transient) return 0;
    const int whole = ceil_div(length, block_size);
    return window == 0 ? whole : std::min(whole, ceil_div(window + segment + tokens, block_size) + 1);
  }
};

constexpr int kMaxCacheGroups = 16;

// What one rank caches for one attention layer. It may be no heads at all.
struct CacheShape {
  CacheKind kind = CacheKind::kSelf;
  int heads = 0;
  int head_size = 0;
  int group = 0;  // of kSelf
};

}  // namespace tenon
