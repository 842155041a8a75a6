// Arithmetic on single rows. How a row is dealt out to threads depends only on its width.

#include "backend/cuda/cache_write.cuh"
#include "backend/cuda/fp8_rows.cuh"
#include "backend/cuda/kernels.cuh"
#include "backend/numeric.h"

namespace tenon::gpu {
namespace {

constexpr int kRowThreads = 512;
constexpr int kHeadsInBlock = 4;

int threads_of_row(int width) { return threads_for(tiles_of(width, kPieceHalves), kRowThreads); }

template <typename Visit>
__device__ void for_own_pieces(int width, const Visit& visit) {
  for (int column = thread() * kPieceHalves; column < width; column += threads() * kPieceHalves)
    visit(column);
}

template <typename Step>
__device__ float sum_along(const Norm& op, const Half* in, const Step& step) {
  float sum = 0;
  for_own_pieces(op.width, [&](int column) {
    const Floats x = load_floats(op.type, in + column);
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i) sum = column + i < op.width ? step(sum, x.values[i]) : sum;
  });
  return across_block(sum, Plus(), 0.0F);
}

__global__ void __launch_bounds__(kRowThreads) normalize(const Norm op) {
  follow_previous_kernel();
  const Half* in = op.in.row(block_x());
  const float mean = op.bias == nullptr ? 0 : sum_along(op, in, Plus()) / static_cast<float>(op.width);
  const float squares = sum_along(op, in, [&](float sum, float x) { return fmaf(x - mean, x - mean, sum); });
  const float scale = numeric::inverse_deviation(squares, op.width, op.epsilon);
  for_own_pieces(op.width, [&](int column) {
    Floats x = load_floats(op.type, in + column);
    const Floats gain = load_floats(op.gain + column);
    const Floats bias = op.bias != nullptr ? load_floats(op.bias + column) : Floats{};
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i)
      x.values[i] = fmaf((x.values[i] - mean) * scale, gain.values[i], bias.values[i]);
    store_floats(op.type, x, op.out.row(block_x()) + column);
  });
  if (op.fp8.scales == nullptr) return;
  __syncthreads();
  fill_fp8_row(op.type, op.out, op.width, op.fp8, block_x());
}

__global__ void __launch_bounds__(kRowThreads) add(const Add op) {
  follow_previous_kernel();
  const int row = op.targets != nullptr ? op.targets[block_x()] : block_x();
  if (row < 0) return;
  float share = op.gate != nullptr ? tanhf(*op.gate) : 1;
  if (op.complement) share = 1 - share;
  for_own_pieces(op.width, [&](int column) {
    Floats left = load_floats(op.type, op.left.row(row) + column);
    const Floats right = load_floats(op.type, op.right.row(block_x()) + column);
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i) left.values[i] += share * right.values[i];
    store_floats(op.type, left, op.out.row(row) + column);
  });
}

__global__ void __launch_bounds__(kMaxHeadSize) rope_angles(const RopeAngles op) {
  follow_previous_kernel();
  float* out = op.out.row(block_x());
  const int given = op.positions[block_x()];
  const bool is_long = given < 0;
  const float magnitude = is_long ? op.long_magnitude : op.magnitude;
  for (int pair = thread(); pair < op.pairs; pair += threads()) {
    // The angle is rounded to a float, as it was in training.
    const double angle =
        static_cast<float>(is_long ? ~given : given) * op.frequencies[(is_long ? op.pairs : 0) + pair];
    out[pair] = static_cast<float>(cos(angle)) * magnitude;
    out[op.pairs + pair] = static_cast<float>(sin(angle)) * magnitude;
  }
}

__global__ void __launch_bounds__(kHeadsInBlock* kWarp) cache_write(const CacheWrite op) {
  follow_previous_kernel();
  const int row = block_x();
  const int head = block_y() * kHeadsInBlock + warp();
  if (head < op.query_heads) {
    Half* out = op.qkv.row(row) + head * op.cache.head_size;
    prepare_query(op, row, head, [&](int i, Half x) { out[i] = x; });
  } else if (const int cached = head - op.query_heads; cached < 2 * op.kv_heads) {
    cache_head(op, row, cached % op.kv_heads, cached >= op.kv_heads);
  }
}

__global__ void __launch_bounds__(kRowThreads) fill_fp8_rows(const Linear op) {
  follow_previous_kernel();
  fill_fp8_row(op.type, op.in, op.weight.inputs, op.fp8, block_x());
}

}  // namespace

Status prepare_rows() {
  return first_failure({load_kernel(normalize, kBlockScratch<float>), load_kernel(add, 0),
                        load_kernel(rope_angles, 0), load_kernel(cache_write, 0),
                        load_kernel(fill_fp8_rows, kBlockScratch<uint32_t>)});
}

Status enqueue(const Queue& queue, const Norm& op) {
  return launch(queue, normalize, dim3(op.rows), threads_of_row(op.width), kBlockScratch<float>, op);
}

Status enqueue_fp8_rows(const Queue& queue, const Linear& op) {
  return launch(queue, fill_fp8_rows, dim3(op.rows), threads_of_row(op.weight.inputs),
                kBlockScratch<uint32_t>, op);
}

Status enqueue(const Queue& queue, const Add& op) {
  return launch(queue, add, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const RopeAngles& op) {
  return launch(queue, rope_angles, dim3(op.rows), threads_for(op.pairs, kMaxHeadSize), 0, op);
}

Status enqueue(const Queue& queue, const CacheWrite& op) {
  const dim3 grid(op.rows, tiles_of(op.query_heads + 2 * op.kv_heads, kHeadsInBlock));
  return launch(queue, cache_write, grid, kHeadsInBlock * kWarp, 0, op);
}

}  // namespace tenon::gpu
