#pragma once

#include <cuda_runtime.h>

#include <initializer_list>

#include "backend/cuda/half.cuh"
// By this spelling, so that the tests' include path can put another in its place.
#include <backend/cuda/ptx.cuh>

#define TENON_API(name) cuda##name

namespace tenon::gpu {

constexpr const char* kVendor = "cuda";
constexpr const char* kApiPrefix = "cuda";
constexpr int kWarp = 32;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kAsyncCopies = false;
#else
constexpr bool kAsyncCopies = true;
#endif
constexpr bool kHasBf16 = kAsyncCopies;
// CUDA 12.4 brought mma.sync for FP8.
constexpr int kFirstWithFp8 = CUDART_VERSION >= 12040 ? 890 : 1 << 30;
#if defined(__CUDA_ARCH__)
constexpr bool kHasFp8 = __CUDA_ARCH__ >= kFirstWithFp8;
constexpr bool kEarlyLaunches = __CUDA_ARCH__ >= 900;
#else
constexpr bool kHasFp8 = false;
constexpr bool kEarlyLaunches = false;
#endif

using DeviceProperties = cudaDeviceProp;
inline int capability_of(const DeviceProperties& device) { return 10 * device.major + device.minor; }
inline bool has_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0;
}
inline bool has_bf16(const DeviceProperties& device) { return device.major >= 8; }
// A device runs the newest code that is not newer than itself.
inline bool has_fp8(const DeviceProperties& device) {
  for (const int compiled : {__CUDA_ARCH_LIST__}) {
    if (compiled >= kFirstWithFp8 && compiled <= 10 * capability_of(device)) return true;
  }
  return false;
}
inline cudaError_t allocate_mapped(void** memory, size_t bytes) {
  return cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
}
inline cudaError_t release_mapped(void* memory) { return cudaFreeHost(memory); }
inline cudaError_t instantiate(cudaGraphExec_t* ready, cudaGraph_t graph, cudaStream_t stream) {
  const cudaError_t error = cudaGraphInstantiateWithFlags(ready, graph, 0);
  // Otherwise it would take its device memory when it is first launched.
  return error != cudaSuccess ? error : cudaGraphUpload(*ready, stream);
}
// Of the code that was loaded, which may be older than the device.
template <typename Operands>
cudaError_t find_features(void (*kernel)(Operands), bool& async_copies, bool& early_launches) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  async_copies = attributes.ptxVersion >= 80;
  early_launches = attributes.ptxVersion >= 90;
  return error;
}
template <typename Operands>
cudaError_t load_kernel(void (*kernel)(Operands), int shared_bytes) {
  cudaFuncAttributes attributes{};
  cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  // A kernel that starts early joins the one before on a multiprocessor only if the two agree on how much of
  // its cache is shared memory.
  if (error == cudaSuccess && attributes.ptxVersion >= 90)
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 100);
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
}
template <typename Operands>
cudaError_t launch_kernel(void (*kernel)(Operands), dim3 grid, int threads, int shared_bytes,
                          cudaStream_t stream, const Operands& operands, bool early, int cluster) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{grid,   dim3(threads), static_cast<size_t>(shared_bytes),
                                  stream, attributes,    count};
  return cudaLaunchKernelEx(&config, kernel, operands);
}

__device__ inline void let_next_kernel_start() {
  if constexpr (kEarlyLaunches) ptx::launch_dependents();
}
__device__ inline void wait_for_previous_kernel() {
  if constexpr (kEarlyLaunches) ptx::wait_for_prerequisites();
}

using ptx::f16_to_float;
using ptx::float_to_f16;
using ptx::shared_memory;

__device__ inline void trap() { __trap(); }
__device__ inline int lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline uint32_t shuffle_xor(uint32_t value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
__device__ inline float fast_exp2(float x) { return ptx::exp2(x); }
__device__ inline float fast_divide(float x, float y) { return __fdividef(x, y); }

template <HalfType kType>
__device__ inline uint32_t pack(float low, float high) {
  if constexpr (kAsyncCopies) {
    return kType == HalfType::kF16 ? ptx::floats_to_f16x2(low, high) : ptx::floats_to_bf16x2(low, high);
  } else {
    return kType == HalfType::kF16 ? join(float_to_f16(low), float_to_f16(high))
                                   : join(float_to_bf16(low), float_to_bf16(high));
  }
}

// (x + shift) * scale, on pairs. Before sm_90, bf16 has only the fused form.
template <HalfType kType>
__device__ inline uint32_t shift_and_scale(uint32_t x, uint32_t shift, uint32_t scale) {
  constexpr uint32_t kMinusZeros = 0x80008000;
  if constexpr (kType == HalfType::kF16) {
    return ptx::fma_f16x2(ptx::fma_f16x2(x, 0x3c003c00, shift), scale, kMinusZeros);
  } else {
    return ptx::fma_bf16x2(ptx::fma_bf16x2(x, 0x3f803f80, shift), scale, kMinusZeros);
  }
}

__device__ inline Half pack_fp8(float low, float high) {
  if constexpr (kHasFp8) return ptx::floats_to_e4m3x2(low, high);
  trap();
  return 0;
}

// Without asynchronous copies, a piece waits in registers while the thread computes.
using Fetch = Piece;

__device__ inline void begin_fetch(Fetch& fetch, Half* to, const Half* from, int halves) {
  if constexpr (kAsyncCopies) {
    ptx::cp_async(to, from, 2 * halves);
  } else {
    fetch = load_piece(from, halves);
  }
}

__device__ inline void end_fetch(const Fetch& fetch, Half* to) {
  if constexpr (!kAsyncCopies) *reinterpret_cast<Piece*>(to) = fetch;
}

__device__ inline void commit_fetches() {
  if constexpr (kAsyncCopies) ptx::cp_async_commit_group();
}

template <int kPending>
__device__ inline void wait_for_fetches() {
  if constexpr (kAsyncCopies) ptx::cp_async_wait_group<kPending>();
}

struct Operand {
  uint32_t words[4];
};

struct Sums {
  static constexpr int kCount = 8;
  float values[kCount];
};

constexpr int kLaneRows = 2;
constexpr int kRowLaneStep = 1;
__device__ constexpr int lane_row_of(int index) { return index / 2 % 2; }
__device__ inline int row_of(int lane_row) { return lane() / 4 + 8 * lane_row; }
__device__ inline int lane_column() { return lane() % 4 * 2; }
__device__ constexpr int column_of(int index) { return index % 2 + index / 4 * 8; }

// From swizzled rows, at multiples of 16. The left operand's rows and the right's columns each run along a
// stored row, unless the right is transposed.
__device__ inline Operand load_left(const Half* rows, int row, int column) {
  Operand operand;
  ptx::ldmatrix(operand.words, rows + row * kDepth + swizzled(lane() % 16, column + lane() / 16 * 8));
  return operand;
}

__device__ inline Operand load_right(const Half* rows, int row, int column) {
  Operand operand;
  ptx::ldmatrix(operand.words,
                rows + row * kDepth + swizzled(lane() % 8 + lane() / 16 * 8, column + lane() / 8 % 2 * 8));
  return operand;
}

__device__ inline Operand load_right_transposed(const Half* rows, int row, int column) {
  Operand operand;
  ptx::ldmatrix_transposed(operand.words,
                           rows + row * kDepth + swizzled(lane() % 16, column + lane() / 16 * 8));
  return operand;
}

template <HalfType kType>
__device__ inline Operand to_left(const Sums& sums) {
  const float* x = sums.values;
  return {
      {pack<kType>(x[0], x[1]), pack<kType>(x[2], x[3]), pack<kType>(x[4], x[5]), pack<kType>(x[6], x[7])}};
}

// The rows of `left` become its columns.
__device__ inline Operand to_right(const Operand& left) {
  return {{left.words[0], left.words[2], left.words[1], left.words[3]}};
}

// As multiply_add, with two FP8 codes in place of each half.
__device__ inline void multiply_add_fp8(Sums& sums, const Operand& left, const Operand& right) {
  if constexpr (kHasFp8) {
    ptx::mma_m16n8k32_e4m3(sums.values, left.words, right.words[0], right.words[1]);
    ptx::mma_m16n8k32_e4m3(sums.values + 4, left.words, right.words[2], right.words[3]);
  }
}

// Two runs of a panel's 8-bit codes, as the left operand.
__device__ inline Operand load_runs(const Half* runs) {
  Operand operand;
  ptx::ldmatrix(operand.words, runs + lane() * kPieceHalves);
  return operand;
}

template <HalfType kType>
__device__ inline void multiply_add(Sums& sums, const Operand& left, const Operand& right) {
  const auto& a = left.words;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* d = sums.values + 4 * half;
    const uint32_t* b = right.words + 2 * half;
    if constexpr (!kAsyncCopies) {
      ptx::mma_m16n8k8_f16(d, a[0], a[1], b[0]);
      ptx::mma_m16n8k8_f16(d, a[2], a[3], b[1]);
    } else if constexpr (kType == HalfType::kF16) {
      ptx::mma_m16n8k16_f16(d, a, b[0], b[1]);
    } else {
      ptx::mma_m16n8k16_bf16(d, a, b[0], b[1]);
    }
  }
}

}  // namespace tenon::gpu
