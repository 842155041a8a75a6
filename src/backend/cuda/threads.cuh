#pragma once

#include <cmath>

#include "backend/cuda/vendor.cuh"

// What every kernel uses: its place in the grid, conversions, and reductions in a fixed order.
namespace tenon::gpu {

constexpr float kMinusInfinity = -INFINITY;
constexpr int kMostThreads = 1024;

TENON_PORTABLE constexpr int tiles_of(int count, int tile) { return (count + tile - 1) / tile; }
TENON_PORTABLE constexpr int clamped(int value, int least, int most) {
  return value < least ? least : value > most ? most : value;
}

// Whole warps for `count` items.
constexpr int threads_for(int count, int most) {
  return clamped(tiles_of(count, kWarp) * kWarp, kWarp, most);
}

__device__ inline int thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int threads() { return static_cast<int>(blockDim.x); }
__device__ inline int warp() { return thread() / kWarp; }
__device__ inline int block_x() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_y() { return static_cast<int>(blockIdx.y); }

// How every kernel begins, even with nothing to do: the next one waits only for this one.
__device__ inline void follow_previous_kernel() {
  let_next_kernel_start();
  wait_for_previous_kernel();
}

__device__ inline float to_float(HalfType type, Half bits) {
  return type == HalfType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
}

__device__ inline Half to_half(HalfType type, float value) {
  return type == HalfType::kF16 ? float_to_f16(value) : float_to_bf16(value);
}

// As many floats as a piece has halves.
struct alignas(16) Floats {
  float values[kPieceHalves];
};

__device__ inline Floats load_floats(const float* from) { return *reinterpret_cast<const Floats*>(from); }

__device__ inline Floats to_floats(HalfType type, const Piece piece) {
  Floats floats;
#pragma unroll
  for (int i = 0; i < kPieceHalves; ++i) {
    floats.values[i] = to_float(type, static_cast<Half>(piece.words[i / 2] >> (i % 2 * 16)));
  }
  return floats;
}

__device__ inline Floats load_floats(HalfType type, const Half* from) {
  return to_floats(type, *reinterpret_cast<const Piece*>(from));
}

__device__ inline void store_floats(HalfType type, const Floats& floats, Half* to) {
  Piece piece;
#pragma unroll
  for (int i = 0; i < kPieceHalves; i += 2) {
    const float low = floats.values[i];
    const float high = floats.values[i + 1];
    piece.words[i / 2] =
        type == HalfType::kF16 ? pack<HalfType::kF16>(low, high) : pack<HalfType::kBF16>(low, high);
  }
  *reinterpret_cast<Piece*>(to) = piece;
}

__device__ inline void add_to(Floats& total, const Floats& more) {
#pragma unroll
  for (int i = 0; i < kPieceHalves; ++i) total.values[i] += more.values[i];
}

__device__ inline void multiply_by(Floats& floats, const Floats& factors) {
#pragma unroll
  for (int i = 0; i < kPieceHalves; ++i) floats.values[i] *= factors.values[i];
}

__device__ inline void multiply_by(Floats& floats, float factor) {
#pragma unroll
  for (float& value : floats.values) value *= factor;
}

// The value of the lane whose number differs in `mask`.
template <typename Value>
__device__ inline Value of_other_lane(Value value, int mask) {
  uint32_t words[sizeof(Value) / 4];
  __builtin_memcpy(words, &value, sizeof(Value));
#pragma unroll
  for (uint32_t& word : words) word = shuffle_xor(word, mask);
  __builtin_memcpy(&value, words, sizeof(Value));
  return value;
}

struct Plus {
  template <typename Value>
  __device__ Value operator()(const Value& a, const Value& b) const {
    return a + b;
  }
};

// It also serves for the bits of magnitudes, which sort as the magnitudes do, with NaN above all.
struct Larger {
  template <typename Whole>
  __device__ Whole operator()(Whole a, Whole b) const {
    return a > b ? a : b;
  }
};

// `combine` must commute, so that every lane has the same bits.
template <typename Value, typename Combine>
__device__ inline Value across_warp(Value value, Combine combine) {
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) value = combine(value, of_other_lane(value, mask));
  return value;
}

__device__ inline int sum_of_earlier_lanes(int value) {
  int earlier = 0;
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    const int other = of_other_lane(value, mask);
    if ((lane() & mask) != 0) earlier += other;
    value += other;
  }
  return earlier;
}

// Uses the start of shared memory, for a value from each warp.
template <typename Value, typename Combine>
__device__ inline Value across_block(Value value, Combine combine, const Value& identity) {
  value = across_warp(value, combine);
  if (threads() == kWarp) return value;
  auto* warps = reinterpret_cast<Value*>(shared_memory());
  if (lane() == 0) warps[warp()] = value;
  __syncthreads();
  value = identity;
  if (lane() < threads() / kWarp) value = warps[lane()];
  __syncthreads();
  return across_warp(value, combine);
}

template <typename Value>
constexpr int kBlockScratch = static_cast<int>(sizeof(Value)) * kMostThreads / kWarp;

}  // namespace tenon::gpu
