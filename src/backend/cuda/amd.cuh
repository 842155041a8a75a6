#pragma once

#include <hip/hip_runtime.h>
#include <unistd.h>

#include "backend/cuda/half.cuh"

// CDNA (gfx908). It has been compiled, and has never run.

#define TENON_API(name) hip##name

namespace tenon::gpu {

constexpr const char* kVendor = "rocm";
constexpr const char* kApiPrefix = "hip";
constexpr int kWarp = 64;
constexpr bool kAsyncCopies = false;
constexpr bool kHasBf16 = true;
constexpr bool kHasFp8 = false;

using DeviceProperties = hipDeviceProp_t;
inline int capability_of(const DeviceProperties& device) { return 100 * device.major + 10 * device.minor; }
inline bool has_bf16(const DeviceProperties& /*device*/) { return true; }
inline bool has_fp8(const DeviceProperties& /*device*/) { return false; }
inline bool has_driver() { return access("/dev/kfd", F_OK) == 0; }
inline hipError_t allocate_mapped(void** memory, size_t bytes) {
  return hipHostMalloc(memory, bytes, hipHostMallocPortable | hipHostMallocMapped);
}
inline hipError_t release_mapped(void* memory) { return hipHostFree(memory); }
inline hipError_t instantiate(hipGraphExec_t* ready, hipGraph_t graph, hipStream_t /*stream*/) {
  return hipGraphInstantiate(ready, graph, nullptr, nullptr, 0);
}
template <typename Operands>
hipError_t find_features(void (* /*kernel*/)(Operands), bool& async_copies, bool& early_launches) {
  async_copies = early_launches = false;
  return hipSuccess;
}
template <typename Operands>
hipError_t load_kernel(void (*kernel)(Operands), int /*shared_bytes*/) {
  hipFuncAttributes attributes{};
  return hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
}
template <typename Operands>
hipError_t launch_kernel(void (*kernel)(Operands), dim3 grid, int threads, int shared_bytes,
                         hipStream_t stream, Operands operands, bool /*early*/, int /*cluster*/) {
  void* arguments[] = {&operands};
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), grid, dim3(threads), arguments, shared_bytes,
                         stream);
}

__device__ inline void let_next_kernel_start() {}
__device__ inline void wait_for_previous_kernel() {}

__device__ inline unsigned char* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) unsigned char memory[];
  return memory;
}
__device__ inline void trap() { __builtin_trap(); }
__device__ inline int lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline uint32_t shuffle_xor(uint32_t value, int mask) { return __shfl_xor(value, mask); }
__device__ inline float fast_exp2(float x) { return exp2f(x); }
__device__ inline float fast_divide(float x, float y) { return x / y; }
__device__ inline float f16_to_float(Half bits) { return __builtin_bit_cast(_Float16, bits); }
__device__ inline Half float_to_f16(float value) {
  return __builtin_bit_cast(Half, static_cast<_Float16>(value));
}

template <HalfType kType>
__device__ inline uint32_t pack(float low, float high) {
  return kType == HalfType::kF16 ? join(float_to_f16(low), float_to_f16(high))
                                 : join(float_to_bf16(low), float_to_bf16(high));
}

template <HalfType kType>
__device__ inline uint32_t shift_and_scale(uint32_t x, uint32_t shift, uint32_t scale) {
  const auto at = [&](int bit) {
    const auto widen = [&](uint32_t pair) {
      const auto bits = static_cast<Half>(pair >> bit);
      return kType == HalfType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
    };
    return (widen(x) + widen(shift)) * widen(scale);
  };
  return pack<kType>(at(0), at(16));
}

// A piece waits in registers while the thread computes.
using Fetch = Piece;
__device__ inline void begin_fetch(Fetch& fetch, Half* /*to*/, const Half* from, int halves) {
  fetch = load_piece(from, halves);
}
__device__ inline void end_fetch(const Fetch& fetch, Half* to) { *reinterpret_cast<Piece*>(to) = fetch; }
__device__ inline void commit_fetches() {}
template <int kPending>
__device__ inline void wait_for_fetches() {}

// In all three matrices, lane l has four consecutive values, from 4 (l / 16) on, of line l mod 16.
struct alignas(8) Operand {
  uint32_t words[2];
};

struct Sums {
  static constexpr int kCount = 4;
  float values[kCount];
};

constexpr int kLaneRows = 1;
constexpr int kRowLaneStep = 16;
__device__ constexpr int lane_row_of(int /*index*/) { return 0; }
__device__ inline int row_of(int /*lane_row*/) { return lane() % 16; }
__device__ inline int lane_column() { return lane() / 16 * 4; }
__device__ constexpr int column_of(int index) { return index; }

__device__ inline Operand load_left(const Half* rows, int row, int column) {
  return *reinterpret_cast<const Operand*>(rows + row * kDepth + swizzled(row_of(0), column + lane_column()));
}

__device__ inline Operand load_right(const Half* rows, int row, int column) {
  return load_left(rows, row, column);
}

__device__ inline Operand load_right_transposed(const Half* rows, int row, int column) {
  const auto at = [&](int index) {
    return rows[row * kDepth + swizzled(lane_column() + index, column + row_of(0))];
  };
  return {{join(at(0), at(1)), join(at(2), at(3))}};
}

template <HalfType kType>
__device__ inline Operand to_left(const Sums& sums) {
  return {{pack<kType>(sums.values[0], sums.values[1]), pack<kType>(sums.values[2], sums.values[3])}};
}

__device__ inline Operand to_right(const Operand& left) { return left; }

// The plan never asks for FP8 inputs here.
__device__ inline Half pack_fp8(float /*low*/, float /*high*/) { __builtin_trap(); }
__device__ inline Operand load_runs(const Half* /*runs*/) { __builtin_trap(); }
__device__ inline void multiply_add_fp8(Sums& /*sums*/, const Operand& /*left*/, const Operand& /*right*/) {
  trap();
}

// The instruction gives a lane four rows of one column, so it is asked for the transposed product.
template <HalfType kType>
__device__ inline void multiply_add(Sums& sums, const Operand& left, const Operand& right) {
  using Float4 = float __attribute__((ext_vector_type(4)));
  using Half4 = _Float16 __attribute__((ext_vector_type(4)));
  using Short2 = short __attribute__((ext_vector_type(2)));
  auto total = __builtin_bit_cast(Float4, sums);
  if constexpr (kType == HalfType::kF16) {
    total = __builtin_amdgcn_mfma_f32_16x16x16f16(__builtin_bit_cast(Half4, right),
                                                  __builtin_bit_cast(Half4, left), total, 0, 0, 0);
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      total =
          __builtin_amdgcn_mfma_f32_16x16x8bf16(__builtin_bit_cast(Short2, right.words[i]),
                                                __builtin_bit_cast(Short2, left.words[i]), total, 0, 0, 0);
    }
  }
  sums = __builtin_bit_cast(Sums, total);
}

}  // namespace tenon::gpu
