#pragma once

#include "backend/cuda/threads.cuh"
#include "backend/numeric.h"

namespace tenon::gpu {

using numeric::kSegment;

// A set of positions within one segment, a bit for each.
struct Positions {
  uint64_t words[2];

  __device__ static Positions between(int begin, int end) {
    const auto before = [](int count) {
      return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << max(count, 0)) - 1;
    };
    return {{before(end) & ~before(begin), before(end - 64) & ~before(begin - 64)}};
  }
  __device__ Positions operator&(Positions other) const {
    return {{words[0] & other.words[0], words[1] & other.words[1]}};
  }
  __device__ Positions operator|(Positions other) const {
    return {{words[0] | other.words[0], words[1] | other.words[1]}};
  }
  __device__ bool is_full() const { return (words[0] & words[1]) == ~uint64_t{0}; }
  __device__ bool is_empty() const { return (words[0] | words[1]) == 0; }
  // The 16 bits of one tile.
  __device__ uint32_t tile(int index) const {
    return static_cast<uint32_t>(words[index / 4] >> (index % 4 * kTile));
  }
};
static_assert(kSegment == 128);

// One for each KV head, or more if its query heads are too many for one.
TENON_PORTABLE inline int blocks_for_task(const Attention& op) {
  return op.cache.heads * tiles_of(op.query_heads / op.cache.heads, op.task_heads);
}

// One block's share of an attention task: which queries it has, where their keys are, and which they see.
class Assignment {
 public:
  __device__ Assignment(const Attention& op, const AttentionTask& task) : op_(op), task_(task) {
    const int group = op.query_heads / op.cache.heads;
    const int parts = tiles_of(group, op.task_heads);
    kv_head_ = block_x() % blocks_for_task(op) / parts;
    const int skipped = block_x() % parts * op.task_heads;
    first_head_ = kv_head_ * group + skipped;
    heads_ = min(op.task_heads, group - skipped);
  }

  __device__ const AttentionTask& task() const { return task_; }
  __device__ int kv_head() const { return kv_head_; }
  __device__ int queries() const { return task_.rows * heads_; }
  __device__ int row(int query) const { return task_.first_row + query / heads_; }
  __device__ int head(int query) const { return first_head_ + query % heads_; }

  // How many of a segment's positions hold keys. The rest may hold anything.
  __device__ int length(int segment) const {
    const int start = segment * kSegment;
    if (op_.causal) return min(kSegment, end_for(task_.rows - 1) - start);
    const int page_size = op_.cache.block_size;
    return min(kSegment, op_.blocks[task_.table + start / page_size * 2 + 1] - start % page_size);
  }

  // The cache's tile for every kStep-th key of a segment from `key` on, or -1 where there is no key.
  template <int kStep, int kCount>
  __device__ void find_tiles(int segment, int key, int (&tiles)[kCount]) const {
    const int size = op_.cache.block_size;
    const int entry_size = op_.causal ? op_.table_step : 2;
    const int keys = length(segment);
    int entry = task_.table + (segment * kSegment + key) / size * entry_size;
    unsigned position = (segment * kSegment + key) % size;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      tiles[i] = key + i * kStep < keys ? op_.cache.tile_of(op_.blocks[entry], kv_head_, 0) +
                                              static_cast<int>(position / kTile) * op_.cache.tile_units()
                                        : -1;
#pragma unroll
      for (int passed = 0; passed < kStep; passed += kTile) {
        position += kTile;
        if (position < static_cast<unsigned>(size)) continue;
        position -= size;
        entry += entry_size;
      }
    }
  }

  // Whether any query may see something of it.
  __device__ bool sees(int segment) const {
    if (length(segment) <= 0) return false;
    if (!op_.causal || first_near(task_.position) < (segment + 1) * kSegment) return true;
    for (int head = first_head_; head < first_head_ + heads_; ++head) {
      if (!distant(head, segment).is_empty()) return true;
    }
    return false;
  }

  // The first such segment from this one on, or the end of the task's.
  __device__ int next_seen(int segment) const {
    while (segment < task_.end_segment && !sees(segment)) ++segment;
    return segment;
  }

  // Whether every query sees all of it, as far as can be told at a glance.
  __device__ bool sees_all(int segment) const {
    if (!op_.causal) return length(segment) == kSegment && task_.position <= segment * kSegment;
    return op_.sparse.block == 0 && op_.first_position <= segment * kSegment &&
           (segment + 1) * kSegment <= end_for(0) &&
           (op_.window == 0 || task_.position + task_.rows - op_.window <= segment * kSegment);
  }

  __device__ Positions seen_by(int query, int segment) const {
    const int start = segment * kSegment;
    if (!op_.causal) return Positions::between(task_.position - start, length(segment));
    const int position = task_.position + query / heads_;
    const Positions seen =
        Positions::between(max(op_.first_position, op_.window == 0 ? 0 : position + 1 - op_.window) - start,
                           end_for(query / heads_) - start);
    const int near = first_near(position) - start;
    return near <= 0 ? seen : seen & (Positions::between(near, kSegment) | distant(head(query), segment));
  }

 private:
  // The position after the last that one of the task's rows sees. It never falls from one row to the next.
  __device__ int end_for(int row) const {
    return max(task_.position + row + 1, op_.span_ends != nullptr ? op_.span_ends[task_.first_row + row] : 0);
  }

  // Before this, a query sees only its head's distant blocks.
  __device__ int first_near(int position) const {
    const int block = op_.sparse.block;
    return block == 0 ? 0 : max(0, position / block + 1 - op_.sparse.local_blocks) * block;
  }

  __device__ Positions distant(int head, int segment) const {
    const Attention::Sparse& sparse = op_.sparse;
    const int start = segment * kSegment;
    const int shift = (sparse.first_head + head) * sparse.head_step + 1;
    Positions set{};
#pragma unroll 1
    for (int block = start / sparse.block; block * sparse.block < start + kSegment; ++block) {
      const int begin = block * sparse.block - start;
      if ((block + shift) % sparse.stride == 0) set = set | Positions::between(begin, begin + sparse.block);
    }
    return set;
  }

  const Attention& op_;
  AttentionTask task_;
  int kv_head_;
  int first_head_;
  int heads_;
};

}  // namespace tenon::gpu
