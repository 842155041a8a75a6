#pragma once

#include "backend/cuda/epilogue.cuh"
#include "backend/cuda/fp8_rows.cuh"
#include "backend/cuda/hopper/product_ring.cuh"

// Products with few rows, or few channels. A cluster has a block for each segment, and they add up in order
// through one another's shared memory. A block is one or two warpgroups, and then a warp that feeds them.
namespace tenon::gpu::hopper {

// Floats from one row's sums to the next, which thereby begins in another bank.
TENON_PORTABLE constexpr int sums_stride(int panels) { return panels * kTile + 4; }

// The blocks share out the tile's outputs, and each reads every block's sums for its own.
__device__ inline void add_up_segments(const Product& p, int tile_rows, int first_row, int first_channel) {
  const Linear& op = p.op;
  const int channels = p.panels * kTile;
  const int spread = product::channels_for_piece(op);
  const int end = min(tile_rows, op.rows - first_row) * channels;
  for (int at = (block_x() * threads() + thread()) * spread; at < end;
       at += kSumSegments * threads() * spread) {
    const int row = at / channels;
    const int channel = at % channels;
    if (first_channel + channel >= op.weight.channels) continue;
    product::finish_piece(op, 0, first_row + row, first_channel + channel, [&](int further) {
      const uint32_t place = first_line() + 4 * (row * sums_stride(p.panels) + channel + further);
      Floats parts[kSumSegments] = {};
#pragma unroll
      for (int segment = 0; segment < kSumSegments; ++segment) {
        if (segment * p.segment_steps >= p.steps) continue;
        ptx::load_from_cluster(parts[segment].values, ptx::in_block(place, segment));
        ptx::load_from_cluster(parts[segment].values + 4, ptx::in_block(place + 16, segment));
      }
      Floats total{};
#pragma unroll
      for (const Floats& part : parts) add_to(total, part);
      return total;
    });
  }
}

template <HalfType kType, typename Weights, int kRows>
__global__ void __launch_bounds__(2 * kGroupThreads + kWarp)
    split_product(const __grid_constant__ Product p) {
  const Linear& op = p.op;
  const int first_step = block_x() * p.segment_steps;
  const int steps = clamped(p.steps - first_step, 0, p.segment_steps);
  const int first_row = block_y() * kRows;
  const int first_channel = static_cast<int>(blockIdx.z) * p.panels * kTile;
  const int summing_threads = p.panels * kWarp;
  const bool feeds = thread() == summing_threads;
  const int group = warpgroup();

  ProductRing<Weights, kRows, false> ring(p, first_line());
  int ahead = 0;
  if (feeds) {
    ring.init();
    ahead = ring.fetch_ahead(first_step, steps, first_channel);
  }
  __syncthreads();
  follow_previous_kernel();
  if (Weights::kFp8Inputs && op.fills_fp8) {
    fill_fp8_row(op.type, op.in, op.weight.inputs, op.fp8, 0, first_step * kPairDepth,
                 (first_step + steps) * kPairDepth);
    ptx::fence_global_for_async();
    __syncthreads();
  }

  if (group * kGroupThreads == summing_threads) {
    if (feeds) ring.fetch(first_step, steps, ahead, first_row, first_channel);
  } else if (steps > 0) {
    float sums[kRows / 2] = {};
    ring.template sum<kType>(group, steps, sums);
    // The sums take the place of the stages.
    ptx::sync_threads(1, summing_threads);
    auto* kept = pointer_to<float>(first_line()) + warp() * kTile;
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i)
      kept[row_of_sum(i) * sums_stride(p.panels) + channel_of_sum(i)] = sums[i];
  }
  ptx::sync_cluster();
  add_up_segments(p, kRows, first_row, first_channel);
  // No block may leave while another reads its memory.
  ptx::sync_cluster();
}

}  // namespace tenon::gpu::hopper
