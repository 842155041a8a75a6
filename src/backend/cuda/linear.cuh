#pragma once

#include <algorithm>

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/fp8_rows.cuh"
#include "backend/cuda/kernels.cuh"
#include "backend/cuda/row_tiles.cuh"

// Every portable product, from one row to thousands, is this one kernel. Its shapes differ in who computes a
// sum, and never in how: a segment of the inputs is one chain of matrix instructions, and segments are added
// in order.
//
// A `Weights` class says how a matrix is stored. A step is one line of each row, for which its `Loader`
// brings `kBlocks` blocks of weights to shared memory, where each panel takes `kPanelHalves`. Its `add_step`
// then adds a warp's products to their sums.
namespace tenon::gpu::product {

// A block of threads is `kSlices` grids of warps, and a warp has a grid of 16 x 16 tiles. With one slice the
// segments follow one another. With a slice for each they go side by side, which keeps more weights in flight
// when rows are few.
template <typename Stored, int kSlices, int kWarpsDown, int kWarpsAcross, int kTilesDown, int kTilesAcross>
struct Shape {
  using Weights = Stored;
  static_assert(kSlices == 1 || kSlices == kSumSegments);
  static constexpr int kSliceCount = kSlices;
  static constexpr int kWarpColumns = kWarpsAcross;
  static constexpr int kTileRows = kTilesDown;
  static constexpr int kTileColumns = kTilesAcross;
  static constexpr int kRows = kWarpsDown * kTilesDown * kTile;
  static constexpr int kChannels = kWarpsAcross * kTilesAcross * kTile;
  static constexpr int kSliceThreads = kWarpsDown * kWarpsAcross * kWarp;
  static constexpr int kThreads = kSlices * kSliceThreads;
  static constexpr int kSliceHalves = kRows * kDepth + kChannels / kTile * Weights::kPanelHalves;
  static constexpr int kStageBytes = kSlices * kSliceHalves * 2;

  // Every card with asynchronous copies gives a block 99 KiB, and the others 64.
  TENON_PORTABLE static constexpr int stages(bool async) {
    return async ? clamped(99 * 1024 / kStageBytes, 2, 4) : 2;
  }
  // The sums take the place of the stages at the end.
  static constexpr int shared_bytes(bool async) {
    return std::max(stages(async) * kStageBytes, kSlices * kRows * kChannels * 4);
  }
  static_assert(kStageBytes <= (Weights::kFp8Inputs ? 33 : 32) * 1024);
};

template <typename Weights>
using FewRows = Shape<Weights, kSumSegments, 1, 1, 1, 2>;
template <typename Weights>
using SomeRows = Shape<Weights, kSumSegments, 1, 1, 2, 2>;
template <typename Weights>
using SmallTiles = Shape<Weights, 1, 2, 2, 2, 2>;
template <typename Weights>
using LargeTiles = Shape<Weights, 1, 2, 4, 4, 2>;

// For weights that multiply 16-bit inputs. Their `read` gives a warp `kTilesAtOnce` operands of each panel.
template <typename Weights>
class HalfInputs {
  HalfInputs() = default;
  friend Weights;

 public:
  static constexpr bool kFp8Inputs = false;
  static constexpr int kBlocks = 1;

  template <HalfType kType, int kRows, int kPanels>
  __device__ static void add_step(const Matrix& matrix, const Half* rows, int first_row, const Half* panels,
                                  Sums (&sums)[kRows][kPanels]) {
#pragma unroll
    for (int input = 0; input < kDepth; input += Weights::kTilesAtOnce * kTile) {
      Operand weights[kPanels][Weights::kTilesAtOnce];
      Weights::template read<kType>(matrix, panels, input, weights);
#pragma unroll
      for (int n = 0; n < Weights::kTilesAtOnce * kRows; ++n) {
        const int i = n % kRows;
        const Operand left = load_left(rows, first_row + i * kTile, input + n / kRows * kTile);
#pragma unroll
        for (int j = 0; j < kPanels; ++j) multiply_add<kType>(sums[i][j], left, weights[j][n / kRows]);
      }
    }
  }
};

// How a slice's threads share the pieces of `kLines` lines of kDepth halves.
template <typename S, int kLines>
struct Lines {
  static constexpr int kLinePieces = kDepth / kPieceHalves;
  static constexpr int kStep = S::kSliceThreads / kLinePieces;
  static constexpr int kPieces = kLines / kStep;

  __device__ static int first() { return thread() % S::kSliceThreads / kLinePieces; }
  __device__ static int column() { return thread() % kLinePieces * kPieceHalves; }
  __device__ static Half* place(Half* lines, int piece) {
    const int further = piece * kStep;
    return lines + further / 8 * 8 * kDepth + swizzled(first() + further % 8, column());
  }
};

// One thread's part in bringing its slice a line of the rows' inputs. Rows past the last are left as they
// are, since what they give is not stored; so are channels.
template <typename S>
class RowLoader {
 public:
  __device__ RowLoader(const Linear& op, const RowTile& tile, int first_step)
      : op_(op),
        inputs_((kFp8Inputs ? Fp8Rows::halves(op.weight.inputs) : op.weight.inputs) - first_step * kDepth),
        in_(source().data + first_step * kDepth + Own::column()) {
    const int* sources = kFp8Inputs ? nullptr : op.experts.sources;
#pragma unroll
    for (int i = 0; i < Own::kPieces; ++i) {
      const int row = tile.first_row + Own::first() + i * Own::kStep;
      rows_[i] = row >= tile.end_row ? -1 : sources != nullptr ? sources[row] : row;
    }
  }

  // Each call takes the next line.
  __device__ void begin(Half* stage) {
    if (inputs_ >= kDepth) {
      fetch(stage, in_, kPieceHalves);
    } else {
      // The padding of a row may hold NaN, which the weights' zeros would not cancel.
      fetch(stage, inputs_ > Own::column() ? in_ : in_ - Own::column(),
            clamped(inputs_ - Own::column(), 0, kPieceHalves));
    }
    inputs_ -= kDepth;
    in_ += kDepth;
  }

  __device__ void end(Half* stage) const {
#pragma unroll
    for (int i = 0; i < Own::kPieces; ++i) end_fetch(fetches_[i], Own::place(stage, i));
  }

 private:
  using Own = Lines<S, S::kRows>;
  static constexpr bool kFp8Inputs = S::Weights::kFp8Inputs;

  __device__ Rows source() const { return kFp8Inputs ? op_.fp8.codes : op_.in; }

  __device__ void fetch(Half* stage, const Half* from, int halves) {
#pragma unroll
    for (int i = 0; i < Own::kPieces; ++i) {
      if (rows_[i] >= 0)
        begin_fetch(fetches_[i], Own::place(stage, i), from + int64_t{rows_[i]} * source().stride, halves);
    }
  }

  const Linear& op_;
  int rows_[Own::kPieces];  // of the input; negative for none
  int inputs_;              // how many are left
  const Half* in_;
  Fetch fetches_[Own::kPieces] = {};
};

// A stage has the rows, and then the panels.
template <typename S>
class StageLoader {
 public:
  __device__ StageLoader(const Linear& op, const Matrix& matrix, const RowTile& tile, int first_channel,
                         int first_step)
      : rows_(op, tile, first_step), weights_(matrix, first_channel, first_step * S::Weights::kBlocks) {}

  __device__ void begin(Half* stage) {
    rows_.begin(stage);
    weights_.begin(stage + S::kRows * kDepth);
  }

  __device__ void end(Half* stage) const {
    rows_.end(stage);
    weights_.end(stage + S::kRows * kDepth);
  }

 private:
  RowLoader<S> rows_;
  typename S::Weights::template Loader<S> weights_;
};

// One warp's sums.
template <HalfType kType, typename S>
class Tiles {
 public:
  __device__ void add_step(const Half* stage, const Matrix& matrix) {
    using Weights = typename S::Weights;
    const Half* panels = stage + S::kRows * kDepth + channel_ / kTile * Weights::kPanelHalves;
    Weights::template add_step<kType>(matrix, stage, row_, panels, segment_);
  }

  __device__ void end_segment() {
    for_each([&](int i, int j, int k) {
      total_[i][j].values[k] += segment_[i][j].values[k];
      segment_[i][j].values[k] = 0;
    });
  }

  __device__ void store(float* sums) const {
    for_each([&](int i, int j, int k) {
      sums[place(row_ + i * kTile + row_of(lane_row_of(k)),
                 channel_ + j * kTile + lane_column() + column_of(k))] = total_[i][j].values[k];
    });
  }

  // Neighbouring rows begin in different banks.
  __device__ static int place(int row, int channel) {
    return row * S::kChannels + (channel ^ (row % 4 * kPieceHalves));
  }

 private:
  template <typename Visit>
  __device__ static void for_each(const Visit& visit) {
#pragma unroll
    for (int n = 0; n < S::kTileRows * S::kTileColumns * Sums::kCount; ++n) {
      visit(n / Sums::kCount / S::kTileColumns, n / Sums::kCount % S::kTileColumns, n % Sums::kCount);
    }
  }

  int row_ = thread() % S::kSliceThreads / kWarp / S::kWarpColumns * S::kTileRows * kTile;
  int channel_ = warp() % S::kWarpColumns * S::kTileColumns * kTile;
  Sums segment_[S::kTileRows][S::kTileColumns] = {};
  Sums total_[S::kTileRows][S::kTileColumns] = {};
};

// Turns the block's sums, which are in shared memory, into outputs, a piece at a time.
template <HalfType kType, typename S>
__device__ void finish(const Linear& op, const float* sums, const RowTile& tile, int first_channel) {
  const int spread = channels_for_piece(op);
  for (int at = thread() * spread; at < S::kRows * S::kChannels; at += S::kThreads * spread) {
    const int row = at / S::kChannels;
    const int channel = at % S::kChannels;
    if (tile.first_row + row >= tile.end_row || first_channel + channel >= op.weight.channels) continue;
    finish_piece(op, tile.expert, tile.first_row + row, first_channel + channel, [&](int further) {
      Floats total{};
#pragma unroll
      for (int slice = 0; slice < S::kSliceCount; ++slice)
        add_to(total, load_floats(sums + Tiles<kType, S>::place(slice * S::kRows + row, channel + further)));
      return total;
    });
  }
}

template <HalfType kType, typename S>
__device__ void multiply(const Linear& op) {
  constexpr int kStages = S::stages(kAsyncCopies);
  const RowTile tile = find_row_tile<S::kRows>(op, block_x());
  if (tile.first_row >= tile.end_row) return;
  Matrix matrix = op.weight;
  matrix.data += matrix.panel_offset(tile.expert * (matrix.channels / kTile));
  const int first_channel = block_y() * S::kChannels;
  const int slice = thread() / S::kSliceThreads;
  const int segment = op.weight.segment_blocks() / S::Weights::kBlocks;
  const int all_steps = tiles_of(op.weight.blocks(), S::Weights::kBlocks);
  const int steps = S::kSliceCount == 1 ? all_steps : min(segment, all_steps);
  const int first_step = slice * segment;
  const int own_steps = clamped(all_steps - first_step, 0, steps);
  const auto stage = [&](int index) {
    return reinterpret_cast<Half*>(shared_memory()) + (index * S::kSliceCount + slice) * S::kSliceHalves;
  };

  if (S::Weights::kFp8Inputs && op.fills_fp8) {
    fill_fp8_row(op.type, op.in, op.weight.inputs, op.fp8, 0);
    __syncthreads();
  }
  StageLoader<S> loader(op, matrix, tile, first_channel, first_step);
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) {
    if (step < own_steps) {
      loader.begin(stage(step));
      loader.end(stage(step));
    }
    commit_fetches();
  }

  Tiles<kType, S> tiles;
  int reading = 0;
  int writing = kStages - 1;
  for (int step = 0; step < steps;) {
#pragma unroll 1
    for (const int end = min(steps, step + segment); step < end; ++step) {
      wait_for_fetches<kStages - 2>();
      __syncthreads();
      const int ahead = step + kStages - 1;
      if (ahead < own_steps) loader.begin(stage(writing));
      commit_fetches();
      if (step < own_steps) tiles.add_step(stage(reading), op.weight);
      if (ahead < own_steps) loader.end(stage(writing));
      writing = reading;
      reading = reading + 1 == kStages ? 0 : reading + 1;
    }
    tiles.end_segment();
  }

  auto* sums = reinterpret_cast<float*>(shared_memory());
  __syncthreads();
  tiles.store(sums + slice * S::kRows * S::kChannels);
  __syncthreads();
  finish<kType, S>(op, sums, tile, first_channel);
}

template <HalfType kType, typename S>
__global__ void __launch_bounds__(S::kThreads, 1) linear(const Linear op) {
  follow_previous_kernel();
  if constexpr (S::Weights::kFp8Inputs ? kHasFp8 : kType == HalfType::kF16 || kHasBf16) {
    multiply<kType, S>(op);
  } else {
    trap();
  }
}

// Blocks that start together share channels, so the weights come from memory once.
template <typename S>
dim3 grid_of(const Linear& op) {
  return dim3(most_row_tiles(op, S::kRows), tiles_of(op.weight.channels, S::kChannels));
}

template <typename S>
auto kernel_of(HalfType type) {
  return type == HalfType::kF16 ? linear<HalfType::kF16, S> : linear<kOtherType<typename S::Weights>, S>;
}

template <typename S>
Status enqueue_as(const Queue& queue, const Linear& op) {
  return launch(queue, kernel_of<S>(op.type), grid_of<S>(op), S::kThreads,
                S::shared_bytes(queue.target.async_copies), op);
}

template <typename S>
bool fills_device(const Queue& queue, const Linear& op) {
  const dim3 grid = grid_of<S>(op);
  return usual_rows(op) > S::kRows / 2 && 4 * int64_t{grid.x} * grid.y >= 3 * queue.target.multiprocessors;
}

template <typename... Shapes>
Status prepare_as(bool async) {
  return first_failure({load_kernel(kernel_of<Shapes>(HalfType::kF16), Shapes::shared_bytes(async))...,
                        load_kernel(kernel_of<Shapes>(HalfType::kBF16), Shapes::shared_bytes(async))...});
}

template <typename Weights>
Status prepare(const Target& target) {
  return prepare_as<FewRows<Weights>, SomeRows<Weights>, SmallTiles<Weights>, LargeTiles<Weights>>(
      target.async_copies);
}

enum PortableVariant { kSomeRows = kUsualVariant + 1, kFewRows, kSmallTiles, kLargeTiles };

// They are the same for all weights.
template <typename Weights>
void add_variants(Variants& variants) {
  const auto add = [&](auto shape, Variant variant) {
    add_variant(variants, variant, "mma %dx%d", shape.kRows, shape.kChannels);
  };
  add(SomeRows<Weights>(), {.id = kSomeRows, .most_rows = 256});
  add(FewRows<Weights>(), {.id = kFewRows, .most_rows = 64});
  add(SmallTiles<Weights>(), {.id = kSmallTiles, .least_rows = 17});
  add(LargeTiles<Weights>(), {.id = kLargeTiles, .least_rows = 65});
}

template <typename Weights>
int usual_variant(const Queue& queue, const Linear& op) {
  if (usual_rows(op) <= FewRows<Weights>::kRows) return kFewRows;
  if (fills_device<LargeTiles<Weights>>(queue, op)) return kLargeTiles;
  return fills_device<SmallTiles<Weights>>(queue, op) ? kSmallTiles : kSomeRows;
}

template <typename Weights>
Status enqueue_with(const Queue& queue, const Linear& op) {
  switch (op.variant == kUsualVariant ? usual_variant<Weights>(queue, op) : op.variant) {
    case kFewRows:
      return enqueue_as<FewRows<Weights>>(queue, op);
    case kSmallTiles:
      return enqueue_as<SmallTiles<Weights>>(queue, op);
    case kLargeTiles:
      return enqueue_as<LargeTiles<Weights>>(queue, op);
    default:
      return enqueue_as<SomeRows<Weights>>(queue, op);
  }
}

}  // namespace tenon::gpu::product
