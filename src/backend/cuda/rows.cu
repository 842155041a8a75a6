// Arithmetic on single rows. How a row is dealt out to threads depends only on its width.

#include "backend/activations.h"
#include "backend/cuda/cache_write.cuh"
#include "backend/cuda/fp8_rows.cuh"
#include "backend/cuda/kernels.cuh"
#include "backend/numeric.h"

namespace tenon::gpu {
namespace {

constexpr int kRowThreads = 512;
constexpr int kHeadsInBlock = 4;
constexpr int kMostPairs = kMaxHeadSize / 2;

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
  const int first = block_y() * op.width;
  const Half* in = op.in.row(block_x()) + first;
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
    if (op.residual.data != nullptr)
      add_to(x, load_floats(op.type, op.residual.row(block_x()) + first + column));
    if (op.scale != nullptr) multiply_by(x, *op.scale);
    store_floats(op.type, x, op.out.row(block_x()) + first + column);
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

__global__ void __launch_bounds__(kRowThreads) add_features(const AddFeatures op) {
  follow_previous_kernel();
  const int key = op.keys[block_x()];
  const Half* in = op.in.row(block_x());
  Half* out = op.out.row(block_x());
  for (int i = thread(); i < op.width; i += threads())
    out[i] = key >= 0 ? in[i] : to_half(op.type, to_float(op.type, in[i]) + op.features.row(-1 - key)[i]);
}

__global__ void __launch_bounds__(kRowThreads) elementwise(const Elementwise op) {
  follow_previous_kernel();
  const float low = op.low != nullptr ? *op.low : kMinusInfinity;
  const float high = op.high != nullptr ? *op.high : -kMinusInfinity;
  for_own_pieces(op.width, [&](int column) {
    Floats x = load_floats(op.type, op.in.row(block_x()) + (op.broadcasts ? 0 : column));
    const float first = x.values[0];
#pragma unroll
    for (float& value : x.values)
      value = numeric::activate(op.activation, numeric::clamp(op.broadcasts ? first : value, low, high));
    if (op.factor.data != nullptr) multiply_by(x, load_floats(op.type, op.factor.row(block_x()) + column));
    store_floats(op.type, x, op.out.row(block_x()) + column);
  });
}

__global__ void __launch_bounds__(kRowThreads) pool_rows(const PoolRows op) {
  follow_previous_kernel();
  for_own_pieces(op.width, [&](int column) {
    Floats sums{};
    for (int member = 0; member < op.group; ++member)
      add_to(sums, load_floats(op.type, op.in.row(block_x() * op.group + member) + column));
    multiply_by(sums, op.scale);
    if (op.gain != nullptr) {
      const Floats bias = load_floats(op.bias + column);
#pragma unroll
      for (int i = 0; i < kPieceHalves; ++i) sums.values[i] -= bias.values[i];
      multiply_by(sums, load_floats(op.gain + column));
    }
    store_floats(op.type, sums, op.out.row(block_x()) + column);
  });
}

__global__ void __launch_bounds__(kRowThreads) pool_tokens(const PoolTokens op) {
  follow_previous_kernel();
  const int first = op.firsts[block_x()];
  if (first < 0) return;
  const ColumnPool pool{op.method, op.lasts[block_x()] + 1 - first};
  for_own_pieces(op.width, [&](int column) {
    Floats totals = load_floats(op.type, op.in.row(first + pool.begin()) + column);
#pragma unroll 4
    for (int row = pool.begin() + 1; row < pool.end(); ++row) {
      const Floats x = load_floats(op.type, op.in.row(first + row) + column);
#pragma unroll
      for (int i = 0; i < kPieceHalves; ++i) totals.values[i] = pool.add(totals.values[i], row, x.values[i]);
    }
    multiply_by(totals, 1 / pool.divisor());
    if (op.floats.data != nullptr) {
      *reinterpret_cast<Floats*>(op.floats.row(block_x()) + column) = totals;
    } else {
      store_floats(op.type, totals, op.out.row(block_x()) + column);
    }
  });
}

__global__ void __launch_bounds__(kRowThreads) mix_experts(const MixExperts op) {
  follow_previous_kernel();
  const int token = block_x();
  for_own_pieces(op.width, [&](int column) {
    Floats sums{};
#pragma unroll 4
    for (int k = 0; k < op.top_k; ++k) {
      const float share = op.shares.row(token)[k];
      const Floats x = load_floats(op.type, op.in.row(op.places[token * op.top_k + k]) + column);
#pragma unroll
      for (int i = 0; i < kPieceHalves; ++i) sums.values[i] = fmaf(share, x.values[i], sums.values[i]);
    }
    if (op.residual.data != nullptr) add_to(sums, load_floats(op.type, op.residual.row(token) + column));
    store_floats(op.type, sums, op.out.row(token) + column);
  });
}

__global__ void __launch_bounds__(kMostPairs, 1) rope_angles(const RopeAngles op) {
  follow_previous_kernel();
  float* out = op.out.row(block_x());
  for (int pair = thread(); pair < op.pairs; pair += threads()) {
    const int axis = op.sections.empty() ? pair * op.axes / op.pairs : op.sections.axis_of(pair);
    const int given = op.positions[block_x() * op.axes + axis];
    const bool is_long = given < 0;
    const float magnitude = is_long ? op.long_magnitude : op.magnitude;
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
                        load_kernel(add_features, 0), load_kernel(elementwise, 0), load_kernel(pool_rows, 0),
                        load_kernel(pool_tokens, 0), load_kernel(mix_experts, 0), load_kernel(rope_angles, 0),
                        load_kernel(cache_write, 0), load_kernel(fill_fp8_rows, kBlockScratch<uint32_t>)});
}

Status enqueue(const Queue& queue, const Norm& op) {
  return launch(queue, normalize, dim3(op.rows, op.runs), threads_of_row(op.width), kBlockScratch<float>, op);
}

Status enqueue_fp8_rows(const Queue& queue, const Linear& op) {
  return launch(queue, fill_fp8_rows, dim3(op.rows), threads_of_row(op.weight.inputs),
                kBlockScratch<uint32_t>, op);
}

Status enqueue(const Queue& queue, const Add& op) {
  return launch(queue, add, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const AddFeatures& op) {
  return launch(queue, add_features, dim3(op.rows), threads_for(op.width, kRowThreads), 0, op);
}

Status enqueue(const Queue& queue, const Elementwise& op) {
  return launch(queue, elementwise, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const PoolRows& op) {
  return launch(queue, pool_rows, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const PoolTokens& op) {
  return launch(queue, pool_tokens, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const MixExperts& op) {
  return launch(queue, mix_experts, dim3(op.rows), threads_of_row(op.width), 0, op);
}

Status enqueue(const Queue& queue, const RopeAngles& op) {
  return launch(queue, rope_angles, dim3(op.rows), threads_for(op.pairs, kMostPairs), 0, op);
}

Status enqueue(const Queue& queue, const CacheWrite& op) {
  const dim3 grid(op.rows, tiles_of(op.query_heads + 2 * op.kv_heads, kHeadsInBlock));
  return launch(queue, cache_write, grid, kHeadsInBlock * kWarp, 0, op);
}

}  // namespace tenon::gpu
