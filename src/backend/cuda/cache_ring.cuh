#pragma once

#include "backend/cuda/dequantize.cuh"
#include "backend/cuda/visibility.cuh"

// How keys and values come from the cache to a block of the attention kernel.
namespace tenon::gpu {

constexpr int kAttentionThreads = kTaskQueries / kTile * kWarp;

// A chunk is kDepth dimensions of a segment's keys, or of its values. They pass through a ring of stages.
constexpr int kChunkHalves = kSegment * kDepth;

// A kernel is built for heads of one chunk, for those of two, or with this for all that are wider.
constexpr int kManyChunks = 4;

template <int kChunks>
__device__ int key_chunks(const Cache& cache) {
  return kChunks < kManyChunks ? kChunks : tiles_of(cache.padded_size, kDepth);
}

// Registers hold the sums of this many chunks of values. Wider heads take several blocks, which all score.
template <int kChunks>
constexpr int kValueChunks = kChunks > 2 ? 2 : kChunks;
__device__ inline int first_value() { return block_y() * 2 * kDepth; }

// A stage of codes ends in their scales. It is decoded into a chunk that lies before the ring, and is then
// free at once.
template <bool kQuantized>
struct RingShape {
  static constexpr int kLineHalves = kQuantized ? kDepth / 2 : kDepth;
  static constexpr int kStageHalves = kSegment * (kLineHalves + (kQuantized ? 2 : 0));
  static constexpr int kFirstStage = kQuantized ? kChunkHalves : 0;

  TENON_PORTABLE static constexpr int stages(bool async) { return async ? 3 : kQuantized ? 1 : 2; }
  static constexpr int halves(bool async) { return kFirstStage + stages(async) * kStageHalves; }
};

// Brings the block each seen segment's chunks of keys and then of values, some stages ahead of their use.
template <HalfType kType, int kChunks, bool kQuantized>
class Ring {
 public:
  __device__ Ring(const Attention& op, const Assignment& own, Half* memory)
      : op_(op), own_(own), memory_(memory) {
    enter(own.task().first_segment);
#pragma unroll 1
    for (int index = 0; index < kAhead; ++index) {
      Fetches fetches = {};
      if (begin(stage(index), fetches)) end(stage(index), fetches);
    }
  }

  // Every thread of the block must call it. Without asynchronous copies the next chunk waits in registers
  // meanwhile, if `use` leaves any.
  template <bool kLeavesRegisters, typename Use>
  __device__ void with_next_chunk(const Use& use) {
    wait_for_fetches<kAhead - 1>();
    __syncthreads();
    if constexpr (kQuantized) {
      if (op_.cache.code == Code::kFp8) {
        decode_stage<Code::kFp8>(stage(reading_));
      } else {
        decode_stage<Code::kInt8>(stage(reading_));
      }
      __syncthreads();
    }
    Half* writing = stage((reading_ + kAhead) % kStages);
    Fetches fetches = {};
    const bool fetching = begin(writing, fetches);

    if (fetching && !kLeavesRegisters) end(writing, fetches);
    use(kQuantized ? memory_ : stage(reading_));
    if (fetching && kLeavesRegisters) end(writing, fetches);
    reading_ = (reading_ + 1) % kStages;
  }

 private:
  using Shape = RingShape<kQuantized>;
  static constexpr int kStages = Shape::stages(kAsyncCopies);
  static constexpr int kAhead = kQuantized ? kStages : kStages - 1;
  static constexpr int kLinePieces = Shape::kLineHalves / kPieceHalves;
  static constexpr int kLineStep = kAttentionThreads / kLinePieces;
  static constexpr int kPieces = kSegment / kLineStep;
  static constexpr int kPieceScales = sizeof(Piece) / sizeof(float);
  static_assert(kLineStep % kTile == 0);

  struct Fetches {
    Fetch lines[kPieces];
    Fetch scales;
  };

  __device__ static int first_key() { return thread() / kLinePieces; }
  __device__ static int column() { return thread() % kLinePieces * kPieceHalves; }
  __device__ Half* stage(int index) const {
    return memory_ + Shape::kFirstStage + index * Shape::kStageHalves;
  }
  __device__ static int place(int piece) {
    return piece * kLineStep * Shape::kLineHalves +
           (kQuantized ? thread() * kPieceHalves : swizzled(first_key(), column()));
  }

  // Of the threads that have the keys of one piece of scales, each of the first takes another such piece.
  __device__ static int scale_piece() { return thread() % (kPieceScales * kLinePieces); }
  __device__ static int scale_key() {
    return first_key() / kPieceScales * kPieceScales + scale_piece() * kLineStep;
  }
  __device__ static int scale_place(int key) { return kSegment * Shape::kLineHalves + 2 * key; }

  __device__ void enter(int segment) {
    segment_ = own_.next_seen(segment);
    chunk_ = 0;
    if (segment_ >= own_.task().end_segment) return;
    own_.find_tiles<kLineStep>(segment_, first_key(), tiles_);
  }

  __device__ bool begin(Half* to, Fetches& fetches) {
    const int chunks = key_chunks<kChunks>(op_.cache);
    if (chunk_ == chunks + kValueChunks<kChunks>) enter(segment_ + 1);
    const bool more = segment_ < own_.task().end_segment;
    if (more) {
      Cache cache = op_.cache;
      // So that the compiler knows its strides.
      cache.code = kQuantized ? Code::kInt8 : Code::kPlain;
      const bool of_value = chunk_ >= chunks;
      const int along =
          ((of_value ? first_value() / kDepth - chunks : 0) + chunk_) * Shape::kLineHalves + column();
      const int halves = along < cache.line_halves() ? kPieceHalves : 0;
      const Half* first = cache.line(0, first_key(), of_value) + (halves > 0 ? along : 0);
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        const Half* from = first + int64_t{max(tiles_[i], 0)} * cache.unit_halves();
        begin_fetch(fetches.lines[i], to + place(i), from, tiles_[i] >= 0 ? halves : 0);
      }
      if (kQuantized && scale_piece() < kPieces) begin_scales(cache, of_value, to, fetches.scales);
      ++chunk_;
    }
    commit_fetches();
    return more;
  }

  __device__ void begin_scales(const Cache& cache, bool of_value, Half* to, Fetch& fetch) const {
    int tile = 0;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) tile = i == scale_piece() ? max(tiles_[i], 0) : tile;
    const int keys = clamped(own_.length(segment_) - scale_key(), 0, kPieceScales);
    begin_fetch(fetch, to + scale_place(scale_key()),
                reinterpret_cast<const Half*>(cache.scale(tile, scale_key(), of_value)), 2 * keys);
  }

  __device__ static void end(Half* to, const Fetches& fetches) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) end_fetch(fetches.lines[i], to + place(i));
    if (kQuantized && scale_piece() < kPieces) end_fetch(fetches.scales, to + scale_place(scale_key()));
  }

  template <Code kCode>
  __device__ void decode_stage(const Half* from) const {
    constexpr uint32_t kToUnsigned = kCode == Code::kInt8 ? 0x80808080U : 0;
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece) {
      const int key = first_key() + piece * kLineStep;
      const Step step{*reinterpret_cast<const float*>(from + scale_place(key)), kWholeNumbers + 128};
      const Piece codes = *reinterpret_cast<const Piece*>(from + place(piece));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Floats values;
#pragma unroll
        for (int i = 0; i < kPieceHalves; ++i)
          values.values[i] =
              decode(kCode, (codes.words[2 * half + i / 4] ^ kToUnsigned) >> (i % 4 * 8), step);
        store_floats(kType, values, memory_ + swizzled(key, 2 * column() + half * kPieceHalves));
      }
    }
  }

  const Attention& op_;
  const Assignment& own_;
  Half* memory_;
  int reading_ = 0;
  int segment_ = 0;
  int chunk_ = 0;
  int tiles_[kPieces];
};

}  // namespace tenon::gpu
