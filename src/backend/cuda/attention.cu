// Paged attention on tensor cores. Prefill and decode are this one kernel: a segment of 128 absolute
// positions gives each query a maximum, a sum and weighted values, and segments are merged from left to
// right, either in registers or, when one row's are spread over many blocks, by the last of those, with the
// same arithmetic.

#include "backend/cuda/cache_ring.cuh"
#include "backend/cuda/cache_write.cuh"
#include "backend/cuda/kernels.cuh"
#include "backend/cuda/softmax.cuh"

namespace tenon::gpu {
namespace {

constexpr int kWarps = kTaskQueries / kTile;
constexpr int kChunkTiles = kDepth / kTile;
constexpr int kLinePieces = kDepth / kPieceHalves;

__device__ float* slot_of(const Attention& op, int slot, int head) {
  return op.slots + (int64_t{slot} * op.query_heads + head) * (kSlotHeader + op.cache.padded_size);
}

template <int kChunks>
__device__ int most_queries(const Attention& op) {
  static_assert(kManyChunks * kDepth * kTaskQueries == kMaxHeadSize * task_queries(kMaxHeadSize));
  return kChunks < kManyChunks ? kTaskQueries : task_queries(op.cache.head_size);
}

// In shared memory, queries lie as [chunk][query][kDepth].
template <int kChunks>
__device__ int place_of(const Attention& op, int query, int dimension) {
  return swizzled(dimension / kDepth * most_queries<kChunks>(op) + query, dimension % kDepth);
}

// Takes `count` of them as they are, and fills the rest with zeros.
template <int kChunks>
__device__ void load_queries(const Attention& op, const Assignment& own, int count, Half* queries) {
  const int size = op.cache.head_size;
  const int query_pieces = key_chunks<kChunks>(op.cache) * kLinePieces;
  const int pieces = tiles_of(own.queries(), kTile) * kTile * query_pieces;
  for (int index = thread(); index < pieces; index += kAttentionThreads) {
    const int query = index / query_pieces;
    const int dimension = index % query_pieces * kPieceHalves;
    Half* to = queries + place_of<kChunks>(op, query, dimension);
    *reinterpret_cast<Piece*>(to) = {};
    if (query >= count || dimension >= size) continue;
    const Half* from = op.qkv.row(own.row(query)) + own.head(query) * size + dimension;
    if (size % kPieceHalves == 0) {
      *reinterpret_cast<Piece*>(to) = *reinterpret_cast<const Piece*>(from);
    } else {
      for (int i = 0; i < min(kPieceHalves, size - dimension); ++i) to[i] = from[i];
    }
  }
}

// With Attention::write. Blocks that have the same key and value write the same bits.
__device__ void cache_own_row(const Attention& op, const Assignment& own) {
  const AttentionTask& task = own.task();
  if (warp() < 2 && task.position < task.end_segment * kSegment)
    cache_head(op.write, task.first_row, own.kv_head(), warp() == 1);
}

template <int kChunks>
__device__ void prepare_queries(const Attention& op, const Assignment& own, Half* queries) {
  for (int query = warp(); query < own.queries(); query += kWarps) {
    prepare_query(op.write, own.row(query), own.head(query),
                  [&](int i, Half x) { queries[place_of<kChunks>(op, query, i)] = x; });
  }
}

// One warp's 16 queries on their way through the segments.
template <HalfType kType, int kChunks>
class Queries {
 public:
  __device__ Queries(const Attention& op, const Assignment& own) : op_(op), own_(own) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) softmax_[r] = first_softmax(op, own, query(r));
  }

  template <typename Chunks>
  __device__ void see(int segment, const Half* queries, Chunks& ring) {
    Sums scores[kKeyTiles] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < key_chunks<kChunks>(op_.cache); ++chunk) {
      ring.template with_next_chunk<kChunks == 1>([&](const Half* keys) {
        if (is_active()) score(queries + chunk * most_queries<kChunks>(op_) * kDepth, keys, scores);
      });
    }
    Operand weights[kKeyTiles] = {};
    Shares shares[kLaneRows];
    if (is_active()) {
      cap_scores(op_, scores);
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        mask(scores, r, own_.seen_by(min(query(r), own_.queries() - 1), segment));
        const Softmax part = weigh(scores, r);
        shares[r] = softmax_[r].take(part);
        if (float* header = slot(r, segment); header != nullptr && first_value() + lane_column() == 0) {
          header[0] = part.max;
          header[1] = part.sum;
        }
      }
#pragma unroll
      for (int tile = 0; tile < kKeyTiles; ++tile) weights[tile] = to_left<kType>(scores[tile]);
    }
#pragma unroll
    for (int chunk = 0; chunk < kValueChunks<kChunks>; ++chunk) {
      ring.template with_next_chunk<true>([&](const Half* values) {
        if (!is_active()) return;
#pragma unroll
        for (int tile = 0; tile < kChunkTiles; tile += kTilesAtOnce) {
          add_values(segment, chunk * kChunkTiles + tile, weights, values, shares);
        }
      });
    }
  }

  __device__ void finish() {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      if (query(r) >= own_.queries()) continue;
      const int size = op_.cache.head_size;
      const int first = first_value() + lane_column();
      Half* out = op_.out.row(own_.row(query(r))) + own_.head(query(r)) * size + first;
      const float scale = 1 / softmax_[r].sum;
      along_row(totals_, r, [&](float total, int tile, int column) {
        if (tile * kTile + column < size - first) out[tile * kTile + column] = to_half(kType, total * scale);
      });
    }
  }

 private:
  // Of values; more would hide more latency, if there were registers for them.
  static constexpr int kTilesAtOnce = kAsyncCopies ? kChunkTiles : 2;

  // In decode only one warp has queries. It differs from block to block, so that blocks which share a
  // multiprocessor use different tensor cores.
  __device__ static int first_query() { return (warp() + block_x()) % kWarps * kTile; }
  __device__ static int query(int lane_row) { return first_query() + row_of(lane_row); }
  __device__ bool is_active() const { return first_query() < own_.queries(); }

  // Null unless the row is a query whose segments are spread.
  __device__ float* slot(int lane_row, int segment) const {
    const AttentionTask& task = own_.task();
    if (task.first_slot < 0 || query(lane_row) >= own_.queries()) return nullptr;
    return slot_of(op_, task.first_slot + segment - task.first_segment, own_.head(query(lane_row)));
  }

  __device__ static void score(const Half* queries, const Half* keys, Sums (&scores)[kKeyTiles]) {
#pragma unroll
    for (int dimension = 0; dimension < kDepth; dimension += kTile) {
      const Operand left = load_left(queries, first_query(), dimension);
#pragma unroll
      for (int tile = 0; tile < kKeyTiles; ++tile) {
        multiply_add<kType>(scores[tile], left, load_right(keys, tile * kTile, dimension));
      }
    }
  }

  __device__ void add_values(int segment, int first_tile, const Operand (&weights)[kKeyTiles],
                             const Half* values, const Shares (&shares)[kLaneRows]) {
    Sums sums[kTilesAtOnce] = {};
#pragma unroll
    for (int n = 0; n < kKeyTiles * kTilesAtOnce; ++n) {
      const int keys = n / kTilesAtOnce;
      const int tile = n % kTilesAtOnce;
      multiply_add<kType>(
          sums[tile], weights[keys],
          load_right_transposed(values, keys * kTile, (first_tile + tile) % kChunkTiles * kTile));
    }
#pragma unroll
    for (int n = 0; n < kTilesAtOnce * Sums::kCount; ++n) {
      const int index = n % Sums::kCount;
      float& total = totals_[first_tile + n / Sums::kCount].values[index];
      total = shares[lane_row_of(index)].merge(total, sums[n / Sums::kCount].values[index]);
    }
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      float* kept = slot(r, segment);
      if (kept == nullptr) continue;
      kept += kSlotHeader + first_value() + lane_column();
      along_row(sums, r, [&](float sum, int tile, int column) {
        const int first = (first_tile + tile) * kTile;
        if (first < op_.cache.padded_size - first_value()) kept[first + column] = sum;
      });
    }
  }

  const Attention& op_;
  const Assignment& own_;
  Softmax softmax_[kLaneRows];
  Sums totals_[kValueChunks<kChunks> * kChunkTiles] = {};
};

// A sum of zero tells the merge that there is nothing else in the slot.
__device__ void mark_unseen(const Attention& op, const Assignment& own) {
  const AttentionTask& task = own.task();
  for (int segment = task.first_segment + thread(); segment < task.end_segment;
       segment += kAttentionThreads) {
    if (own.sees(segment)) continue;
    for (int query = 0; query < own.queries(); ++query) {
      slot_of(op, task.first_slot + segment - task.first_segment, own.head(query))[1] = 0;
    }
  }
}

// Whether every other block with some of these queries' slots has written them.
__device__ bool finishes_last(const Attention& op, const Assignment& own) {
  const AttentionTask& task = own.task();
  auto* is_last = reinterpret_cast<int*>(shared_memory());
  __threadfence();
  __syncthreads();
  if (thread() == 0) {
    int* counter = op.counters + task.merge * op.query_heads + own.head(0);
    const int slots = task.end_segment - task.first_segment;
    *is_last = atomicAdd(counter, slots) + slots == op.merges[task.merge].slots * static_cast<int>(gridDim.y);
    if (*is_last != 0) *counter = 0;
    __threadfence();
  }
  __syncthreads();
  return *is_last != 0;
}

// A warp for each query, and for up to kChunks chunks of its values from `skipped` on.
template <HalfType kType, int kChunks>
__device__ void merge_slots(const Attention& op, const Assignment& own, int skipped) {
  constexpr int kDimensions = kChunks * kDepth / kWarp;
  // Loads that do not wait for the chain of maxima hide the cache's latency.
  constexpr int kAtOnce = 8;
  const AttentionMerge merge = op.merges[own.task().merge];
  const int size = op.cache.head_size - skipped;
  for (int query = warp(); query < own.queries(); query += kWarps) {
    Softmax softmax = first_softmax(op, own, query);
    float totals[kDimensions] = {};
#pragma unroll 1
    for (int first = 0; first < merge.slots; first += kAtOnce) {
      Softmax parts[kAtOnce];
      float values[kAtOnce][kDimensions];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const float* slot = slot_of(op, merge.first_slot + min(first + n, merge.slots - 1), own.head(query));
        parts[n] = {slot[0], first + n < merge.slots ? slot[1] : 0};
#pragma unroll
        for (int i = 0; i < kDimensions; ++i)
          values[n][i] = slot[kSlotHeader + skipped + min(i * kWarp + lane(), size - 1)];
      }
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        if (parts[n].sum == 0) continue;
        const Shares shares = softmax.take(parts[n]);
#pragma unroll
        for (int i = 0; i < kDimensions; ++i) totals[i] = shares.merge(totals[i], values[n][i]);
      }
    }
    Half* out = op.out.row(own.row(query)) + own.head(query) * op.cache.head_size + skipped;
#pragma unroll
    for (int i = 0; i < kDimensions; ++i) {
      if (i * kWarp + lane() < size) out[i * kWarp + lane()] = to_half(kType, totals[i] * (1 / softmax.sum));
    }
  }
}

// Each half of a wide task counts as a task, and these come first.
__device__ AttentionTask task_at(const Attention& op, int index) {
  if (index >= 2 * op.wide_count) return op.tasks[index - 2 * op.wide_count];
  AttentionTask task = op.wide_tasks[index / 2];
  const int most_rows = task_queries(op.cache.head_size) / op.task_heads;
  const int skipped = index % 2 * most_rows;
  task.first_row += skipped;
  if (op.causal) task.position += skipped;
  task.rows = clamped(task.rows - skipped, 0, most_rows);
  return task;
}

template <HalfType kType, int kChunks, bool kQuantized>
__device__ void attend(const Attention& op) {
  const Assignment own(op, task_at(op, block_x() / blocks_for_task(op)));
  const AttentionTask& task = own.task();
  if (task.rows == 0) return;
  auto* memory = reinterpret_cast<Half*>(shared_memory());
  const bool writes = op.write.rows > 0;
  if (writes) {
    load_queries<kChunks>(op, own, 0, memory);
    cache_own_row(op, own);
    __syncthreads();
  }
  Ring<kType, kChunks, kQuantized> ring(op, own, memory + kChunks * kTaskQueries * kDepth);
  if (writes) {
    prepare_queries<kChunks>(op, own, memory);
  } else {
    load_queries<kChunks>(op, own, own.queries(), memory);
  }
  if (task.first_slot >= 0 && first_value() == 0) mark_unseen(op, own);

  Queries<kType, kChunks> queries(op, own);
#pragma unroll 1
  for (int segment = own.next_seen(task.first_segment); segment < task.end_segment;
       segment = own.next_seen(segment + 1)) {
    queries.see(segment, memory, ring);
  }
  if (task.first_slot < 0) {
    queries.finish();
  } else if (finishes_last(op, own)) {
#pragma unroll 1
    for (int chunk = 0; chunk < key_chunks<kChunks>(op.cache); chunk += kChunks)
      merge_slots<kType, kChunks>(op, own, chunk * kDepth);
  }
}

template <HalfType kType, int kChunks, bool kQuantized>
__global__ void __launch_bounds__(kAttentionThreads, 1) attention(const Attention op) {
  follow_previous_kernel();
  if constexpr (kType == HalfType::kF16 || kHasBf16) {
    attend<kType, kChunks, kQuantized>(op);
  } else {
    trap();
  }
}

template <int kChunks, bool kQuantized>
int shared_bytes(const Target& target) {
  return 2 * (kChunks * kTaskQueries * kDepth + RingShape<kQuantized>::halves(target.async_copies));
}

template <int kChunks, bool kQuantized>
Status enqueue_as(const Queue& queue, const Attention& op) {
  const int blocks = (2 * op.wide_count + op.task_count) * blocks_for_task(op);
  return launch(queue,
                op.type == HalfType::kF16 ? attention<HalfType::kF16, kChunks, kQuantized>
                                          : attention<HalfType::kBF16, kChunks, kQuantized>,
                dim3(blocks, tiles_of(op.cache.padded_size, kValueChunks<kChunks> * kDepth)),
                kAttentionThreads, shared_bytes<kChunks, kQuantized>(queue.target), op);
}

template <bool kQuantized>
Status enqueue_for(const Queue& queue, const Attention& op) {
  const int size = op.cache.padded_size;
  return size <= kDepth       ? enqueue_as<1, kQuantized>(queue, op)
         : size <= 2 * kDepth ? enqueue_as<2, kQuantized>(queue, op)
                              : enqueue_as<kManyChunks, kQuantized>(queue, op);
}

template <bool kQuantized, int... kChunks>
Status prepare(const Target& target) {
  return first_failure({load_kernel(attention<HalfType::kF16, kChunks, kQuantized>,
                                    shared_bytes<kChunks, kQuantized>(target))...,
                        load_kernel(attention<HalfType::kBF16, kChunks, kQuantized>,
                                    shared_bytes<kChunks, kQuantized>(target))...});
}

}  // namespace

Status prepare_attention(const Target& target) {
  return first_failure({prepare<false, 1, 2, kManyChunks>(target), prepare<true, 1, 2, kManyChunks>(target)});
}

Variants variants_of(const Target& target, const Attention& op) {
  Variants variants;
  add_variant(variants, {}, "mma %dx%d", kTaskQueries, kSegment);
  if constexpr (hopper::kIsBuilt) {
    if (target.encode_tensor_map != nullptr) hopper::add_variants(variants, op);
  }
  return variants;
}

Status enqueue(const Queue& queue, const Attention& operands) {
  Attention op = operands;
  if constexpr (hopper::kIsBuilt) {
    if (op.variant >= hopper::kFirstVariant && op.wide_count > 0) {
      if (const Status status = hopper::enqueue_wide_tasks(queue, op); status != kSuccess) return status;
      op.wide_count = 0;
    }
  }
  return op.cache.code == Code::kPlain ? enqueue_for<false>(queue, op) : enqueue_for<true>(queue, op);
}

}  // namespace tenon::gpu
