// Attention's wide tasks on Hopper. Two warpgroups of 64 queries share each segment's keys and values, which
// a warp of a third brings them. The bits are those of attention.cu.

#include "backend/cuda/hopper/stages.cuh"
#include "backend/cuda/hopper/tensor_maps.cuh"
#include "backend/cuda/softmax.cuh"

namespace tenon::gpu::hopper {
namespace {

constexpr int kGroups = 2;
constexpr int kLinePieces = kDepth / kPieceHalves;
static_assert(kGroups * kTaskQueries == kSegment);

enum AttentionVariant { kInTurns = kFirstVariant, kFreely };

struct WideAttention {
  CUtensorMap cache;  // as rows, each a key or a value
  Attention op;
};

// Queries, keys and values all lie as [chunk of kDepth dimensions][row][dimension].
constexpr int kChunkBytes = kSegment * kLineBytes;

__device__ Half* place_of(uint32_t rows, int row, int dimension) {
  return pointer_to<Half>(rows + dimension / kDepth * kChunkBytes) + swizzled(row, dimension % kDepth);
}

template <int kChunks>
constexpr int kStages = kChunks == 1 ? 8 : 6;

// Visits the warp's share of the pieces of kTile rows, with their row and their first dimension.
template <int kChunks, typename Visit>
__device__ void for_pieces_of_tile(const Visit& visit) {
  constexpr int kRowPieces = kChunks * kLinePieces;
#pragma unroll 2
  for (int at = lane(); at < kTile * kRowPieces; at += kWarp)
    visit(at / kRowPieces, at % kRowPieces * kPieceHalves);
}

// The rest of a tile that is partly written may be NaN, which a weight of zero would not cancel.
template <int kChunks>
__device__ void copy_written_values(const Cache& cache, int tile, int rows, uint32_t to) {
  for_pieces_of_tile<kChunks>([&](int row, int dimension) {
    const bool is_written = row < rows && dimension < cache.padded_size;
    *reinterpret_cast<Piece*>(place_of(to, row, dimension)) =
        load_piece(cache.line(tile, row, true) + dimension, is_written ? kPieceHalves : 0);
  });
  ptx::fence_shared_for_async();
  __syncwarp();
}

// Each lane asks for one chunk of one tile. Those past the last key lie outside the cache, and so are zeros.
template <int kChunks>
__device__ void feed(const WideAttention& p, const Assignment& own, Stages& ring) {
  constexpr int kTileBytes = kTile * kLineBytes;
  const int own_tile = lane() % kKeyTiles;
  const int own_chunk = lane() / kKeyTiles;
  for (int segment = own.next_seen(own.task().first_segment); segment < own.task().end_segment;
       segment = own.next_seen(segment + 1)) {
    int tile[1];
    own.find_tiles<kTile>(segment, own_tile * kTile, tile);
    const int length = own.length(segment);
#pragma unroll
    for (int of_value = 0; of_value < 2; ++of_value, ring.advance()) {
      ring.wait_until_emptied();
      if (__shfl_sync(~0U, int{ring.has_given_up()}, 0) != 0) return;
      const int partial = of_value != 0 && length % kTile != 0 ? length / kTile : -1;
      if (partial >= 0) {
        copy_written_values<kChunks>(p.op.cache, __shfl_sync(~0U, tile[0], partial), length % kTile,
                                     ring.stage() + partial * kTileBytes);
      }
      if (lane() == 0)
        ptx::barrier_expect(ring.filled(), kChunks * (kChunkBytes - (partial >= 0 ? kTileBytes : 0)));
      if (own_chunk < kChunks && own_tile != partial) {
        ptx::load_box(ring.stage() + own_chunk * kChunkBytes + own_tile * kTileBytes, p.cache, ring.filled(),
                      own_chunk * kDepth, (2 * tile[0] + of_value) * kTile);
      }
    }
  }
}

template <int kCount>
__device__ auto& flat(Sums (&tiles)[kCount]) {
  return reinterpret_cast<float (&)[kCount * Sums::kCount]>(tiles);
}

// One warpgroup's queries on their way through the segments.
template <HalfType kType, int kChunks>
class Queries {
 public:
  __device__ Queries(const Attention& op, const Assignment& own, Stages& ring, int group)
      : op_(op), own_(own), ring_(ring), group_(group) {
    for_own_pieces([&](int query, int dimension, bool is_real) {
      ptx::cp_async(place_of(first_line(), query, dimension),
                    is_real ? in_row(op.qkv, query, dimension) : op.qkv.data, is_real ? sizeof(Piece) : 0);
    });
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group<0>();
    ptx::fence_shared_for_async();
    ptx::sync_threads(kLoaded + group, kGroupThreads);
    if (group == 1) pass_turn();
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) softmax_[r] = first_softmax(op, own, warp() * kTile + row_of(r));
  }

  __device__ void see(int segment) {
    Sums scores[kKeyTiles];
    const uint64_t queries = descriptor_of(first_line() + group_ * kTaskQueries * kLineBytes);
    multiply(scores, [&](uint32_t keys) {
#pragma unroll
      for (int k = 0; k < kValueTiles; ++k) {
        const int place = k / kChunkSlices * kChunkBytes + k % kChunkSlices * kSliceBytes;
        ptx::wgmma<kType>(flat(scores), further(queries, place), further(descriptor_of(keys), place), k);
      }
    });

    cap_scores(op_, scores);
    if (!own_.sees_all(segment)) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r)
        mask(scores, r, own_.seen_by(min(warp() * kTile + row_of(r), own_.queries() - 1), segment));
    }
    Shares shares[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) shares[r] = softmax_[r].take(weigh(scores, r));
    Operand weights[kKeyTiles];
#pragma unroll
    for (int tile = 0; tile < kKeyTiles; ++tile) {
      weights[tile] = to_left<kType>(scores[tile]);
      ptx::pin(weights[tile].words);
    }

    Sums sums[kValueTiles];
    multiply(sums, [&](uint32_t values) {
#pragma unroll
      for (int k = 0; k < kKeyTiles; ++k) {
        ptx::wgmma<kType, true>(flat(sums), weights[k].words,
                                further(descriptor_of(values, kChunkBytes), k * kTile * kLineBytes), k);
      }
    });
#pragma unroll
    for (int i = 0; i < kValueTiles * Sums::kCount; ++i)
      flat(totals_)[i] = shares[lane_row_of(i)].merge(flat(totals_)[i], flat(sums)[i]);
  }

  // The outputs leave through the place of the queries, a whole piece at a time.
  __device__ void finish() {
    const float scales[] = {1 / softmax_[0].sum, 1 / softmax_[1].sum};
#pragma unroll
    for (int i = 0; i < kValueTiles * Sums::kCount; i += 2) {
      const int r = lane_row_of(i);
      Half* pair = place_of(first_line(), warp() * kTile + row_of(r), i / 4 * kPieceHalves) + lane_column();
      *reinterpret_cast<uint32_t*>(pair) =
          pack<kType>(flat(totals_)[i] * scales[r], flat(totals_)[i + 1] * scales[r]);
    }
    __syncwarp();
    for_own_pieces([&](int query, int dimension, bool is_real) {
      if (!is_real) return;
      *reinterpret_cast<Piece*>(in_row(op_.out, query, dimension)) =
          *reinterpret_cast<const Piece*>(place_of(first_line(), query, dimension));
    });
    // The other warpgroup has passed one turn more.
    if (group_ == 0) wait_for_turn();
  }

 private:
  static constexpr int kChunkSlices = kLineBytes / kSliceBytes;
  static constexpr int kValueTiles = kChunks * kDepth / kTile;
  // Barriers of threads, one of each for each warpgroup.
  static constexpr int kLoaded = 1;
  static constexpr int kTurn = kLoaded + kGroups;

  template <typename Visit>
  __device__ void for_own_pieces(const Visit& visit) const {
    for_pieces_of_tile<kChunks>([&](int row, int dimension) {
      const int query = warp() * kTile + row;
      visit(query, dimension, query < own_.queries() && dimension < op_.cache.head_size);
    });
  }

  __device__ Half* in_row(Rows rows, int query, int dimension) const {
    return rows.row(own_.row(query)) + own_.head(query) * op_.cache.head_size + dimension;
  }

  // Left to themselves the warpgroups may fall into step, and the tensor cores then idle through both
  // softmaxes.
  __device__ void wait_for_turn() const {
    if (op_.variant == kInTurns) ptx::sync_threads(kTurn + group_, kGroups * kGroupThreads);
  }
  __device__ void pass_turn() const {
    if (op_.variant == kInTurns) ptx::arrive_threads(kTurn + 1 - group_, kGroups * kGroupThreads);
  }

  // `issue` is given the next stage.
  template <int kCount, typename Issue>
  __device__ void multiply(Sums (&sums)[kCount], const Issue& issue) {
    ring_.wait_until_filled();
    wait_for_turn();
    ptx::wgmma_fence();
    issue(ring_.stage());
    ptx::wgmma_commit();
    pass_turn();
    ptx::wgmma_wait<0>();
    ptx::pin(flat(sums));
    ring_.release(ring_.emptied());
    ring_.advance();
  }

  const Attention& op_;
  const Assignment& own_;
  Stages& ring_;
  int group_;
  Softmax softmax_[kLaneRows];
  Sums totals_[kValueTiles] = {};
};

template <HalfType kType, int kChunks>
__global__ void __launch_bounds__((kGroups + 1) * kGroupThreads, 1)
    wide_attention(const __grid_constant__ WideAttention p) {
  constexpr int kStageBytes = kChunks * kChunkBytes;
  Stages ring(first_line() + kStageBytes, kStageBytes, kStages<kChunks>, p.op.timed_out);
  if (thread() == 0) {
    ptx::prefetch_map(p.cache);
    ring.init(kGroups * kGroupWarps);
  }
  __syncthreads();
  follow_previous_kernel();
  const Assignment own(p.op, p.op.wide_tasks[block_x() / blocks_for_task(p.op)]);
  if (own.task().rows == 0) return;

  const int group = warpgroup();
  if (group == kGroups) {
    ptx::give_up_registers<56>();
    if (warp() == kGroups * kGroupWarps) feed<kChunks>(p, own, ring);
    return;
  }
  ptx::take_registers<224>();
  Queries<kType, kChunks> queries(p.op, own, ring, group);
#pragma unroll 1
  for (int segment = own.next_seen(own.task().first_segment); segment < own.task().end_segment;
       segment = own.next_seen(segment + 1)) {
    queries.see(segment);
  }
  queries.finish();
}

template <int kChunks>
constexpr int kSharedBytes = kBytesBeforeLines + (1 + kStages<kChunks>)*kChunks * kChunkBytes;

template <int kChunks>
Status enqueue_as(const Queue& queue, const WideAttention& p) {
  return launch(queue,
                p.op.type == HalfType::kF16 ? wide_attention<HalfType::kF16, kChunks>
                                            : wide_attention<HalfType::kBF16, kChunks>,
                dim3(p.op.wide_count * blocks_for_task(p.op)), (kGroups + 1) * kGroupThreads,
                kSharedBytes<kChunks>, p);
}

template <int... kChunks>
Status prepare() {
  return first_failure({load_kernel(wide_attention<HalfType::kF16, kChunks>, kSharedBytes<kChunks>)...,
                        load_kernel(wide_attention<HalfType::kBF16, kChunks>, kSharedBytes<kChunks>)...});
}

}  // namespace

Status prepare_attention() { return prepare<1, 2>(); }

void add_variants(Variants& variants, const Attention& op) {
  const Cache& cache = op.cache;
  if (cache.code != Code::kPlain || cache.head_size > 2 * kDepth || cache.head_size % kPieceHalves != 0)
    return;
  add_variant(variants, {.id = kInTurns, .wgmma = true}, "wgmma %dx%d, in turns", kGroups * kTaskQueries,
              kSegment);
  add_variant(variants, {.id = kFreely, .wgmma = true}, "wgmma %dx%d", kGroups * kTaskQueries, kSegment);
}

Status enqueue_wide_tasks(const Queue& queue, const Attention& op) {
  const Cache& cache = op.cache;
  WideAttention p{.op = op};
  // Other layers' tiles lie between this one's, and none need follow its last.
  const int64_t tiles = cache.tile_of(cache.blocks - 1, 0, 0) + cache.own_units();
  const Status status = describe_rows(queue.target, p.cache, {cache.data, cache.padded_size},
                                      cache.padded_size, 2 * tiles * kTile, kDepth, kTile);
  if (status != kSuccess) return status;
  return cache.padded_size <= kDepth ? enqueue_as<1>(queue, p) : enqueue_as<2>(queue, p);
}

}  // namespace tenon::gpu::hopper
