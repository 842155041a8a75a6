#include <memory>
#include <stdexcept>

#include "backend/cuda/nvidia.cuh"
#include "base/random.h"
#include "hardware.h"

// The first is nvcc's, and the second the emulation's.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(TENON_HOPPER)
#define TENON_HAS_WGMMA
#include <backend/cuda/hopper/ptx.cuh>
#endif

namespace tenon::kit {
namespace {

namespace ptx = gpu::ptx;
using gpu::Piece;

constexpr int kSharedBytes = 2 * kBlockThreads * sizeof(Piece);

struct Probe {
  Instruction instruction;
  const Registers* in;
  Registers* out;
};

__device__ Piece* shared_pieces() { return reinterpret_cast<Piece*>(ptx::shared_memory()); }
__device__ Piece piece_of(const uint32_t (&words)[4]) { return {{words[0], words[1], words[2], words[3]}}; }

__device__ void read_piece(uint32_t (&words)[4], const Piece& piece) {
  for (int i = 0; i < 4; ++i) words[i] = piece.words[i];
}

__device__ uint32_t convert(Instruction instruction, uint32_t first, uint32_t second) {
  const float x = __uint_as_float(first);
  if constexpr (gpu::kHasBf16) {
    if (instruction == Instruction::kFloatsToF16x2) return ptx::floats_to_f16x2(x, __uint_as_float(second));
    if (instruction == Instruction::kFloatsToBf16x2) return ptx::floats_to_bf16x2(x, __uint_as_float(second));
    if (instruction == Instruction::kFmaBf16x2) return ptx::fma_bf16x2(first, second, second);
  }
  if constexpr (gpu::kHasFp8) {
    if (instruction == Instruction::kFloatsToE4m3x2) return ptx::floats_to_e4m3x2(x, __uint_as_float(second));
  }
  if (instruction == Instruction::kFmaF16x2) return ptx::fma_f16x2(first, second, second);
  if (instruction == Instruction::kFloatToF16) return ptx::float_to_f16(x);
  if (instruction == Instruction::kFloatToBf16) return gpu::float_to_bf16(x);
  if (instruction == Instruction::kExp2) return __float_as_uint(ptx::exp2(x));
  return __float_as_uint(ptx::f16_to_float(static_cast<uint16_t>(first)));
}

__device__ void load_matrices(Instruction instruction, Registers& r) {
  shared_pieces()[threadIdx.x] = piece_of(r.a);
  __syncthreads();
  const Piece* row = shared_pieces() + (threadIdx.x - gpu::lane() + r.b[0]);
  if (instruction == Instruction::kLdmatrix) {
    ptx::ldmatrix(r.d, row);
  } else {
    ptx::ldmatrix_transposed(r.d, row);
  }
}

__device__ void copy_asynchronously(const Registers& source, Registers& r) {
  if constexpr (gpu::kAsyncCopies) {
    Piece* first = shared_pieces();
    Piece* second = first + kBlockThreads;
    first[threadIdx.x] = second[threadIdx.x] = piece_of(r.d);
    __syncthreads();
    ptx::cp_async(first + threadIdx.x, source.a, static_cast<int>(r.b[0]));
    ptx::cp_async_commit_group();
    ptx::cp_async(second + threadIdx.x, source.a, static_cast<int>(r.b[1]));
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group<1>();
    read_piece(r.d, first[threadIdx.x]);
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    read_piece(r.a, second[threadIdx.x ^ 1]);
  }
}

#if defined(TENON_HAS_WGMMA)
template <gpu::HalfType kType>
__device__ void multiply_as_warpgroup(float (&d)[4], Registers& r) {
  // Unswizzled, B is two 8 x 8 matrices of 128 bytes, each laid out as a register of mma's is over the lanes.
  uint32_t* words = shared_pieces()->words;
  if (threadIdx.x < gpu::kWarp) {
    words[threadIdx.x] = r.b[0];
    words[gpu::kWarp + threadIdx.x] = r.b[1];
  }
  ptx::fence_shared_for_async();
  __syncthreads();
  constexpr uint64_t kStep = 128 >> 4;
  const uint64_t descriptor = (ptx::shared_address(words) & 0x3ffff) >> 4 | kStep << 16 | kStep << 32;
  ptx::pin(d);
  ptx::pin(r.a);
  ptx::wgmma_fence();
  ptx::wgmma<kType>(d, r.a, descriptor, 1);
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
  ptx::pin(d);
}
#endif

__device__ void multiply(Instruction instruction, Registers& r) {
  float d[4];
  for (int i = 0; i < 4; ++i) d[i] = __uint_as_float(r.d[i]);
  if (instruction == Instruction::kMmaK8F16) ptx::mma_m16n8k8_f16(d, r.a[0], r.a[1], r.b[0]);
  if constexpr (gpu::kHasBf16) {
    if (instruction == Instruction::kMmaK16F16) ptx::mma_m16n8k16_f16(d, r.a, r.b[0], r.b[1]);
    if (instruction == Instruction::kMmaK16Bf16) ptx::mma_m16n8k16_bf16(d, r.a, r.b[0], r.b[1]);
  }
  if constexpr (gpu::kHasFp8) {
    if (instruction == Instruction::kMmaK32E4m3) ptx::mma_m16n8k32_e4m3(d, r.a, r.b[0], r.b[1]);
  }
#if defined(TENON_HAS_WGMMA)
  if (instruction == Instruction::kWgmmaF16) multiply_as_warpgroup<gpu::HalfType::kF16>(d, r);
  if (instruction == Instruction::kWgmmaBf16) multiply_as_warpgroup<gpu::HalfType::kBF16>(d, r);
#endif
  for (int i = 0; i < 4; ++i) r.d[i] = __float_as_uint(d[i]);
}

__global__ void probe(Probe given) {
  const Instruction instruction = given.instruction;
  const unsigned thread = blockIdx.x * kBlockThreads + threadIdx.x;
  Registers r = given.in[thread];
  if (instruction < Instruction::kShuffleXor) {
    for (int i = 0; i < 4; ++i) r.d[i] = convert(instruction, r.a[i], r.a[i ^ 1]);
  } else if (instruction == Instruction::kShuffleXor) {
    r.d[0] = gpu::shuffle_xor(r.a[0], static_cast<int>(r.b[0]));
  } else if (instruction < Instruction::kCpAsync) {
    load_matrices(instruction, r);
  } else if (instruction == Instruction::kCpAsync) {
    copy_asynchronously(given.in[thread], r);
  } else {
    multiply(instruction, r);
  }
  given.out[thread] = r;
}

void check(cudaError_t error, const char* call) {
  if (error != cudaSuccess) throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(error));
}

auto allocate(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "cudaMalloc");
  return std::unique_ptr<Registers, cudaError_t (*)(void*)>(static_cast<Registers*>(memory), cudaFree);
}

auto create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0), "cudaStreamCreateWithPriority");
  using Owner = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)>;
  return Owner(stream, cudaStreamDestroy);
}

}  // namespace

Hardware::Hardware(bool corrupts) : corrupts_(corrupts) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
  name_ = properties.name;
  cudaFuncAttributes kernel{};
  check(cudaFuncGetAttributes(&kernel, probe), "cudaFuncGetAttributes");
  architecture_ = kernel.ptxVersion;
}

bool Hardware::has(Instruction instruction) const {
  using enum Instruction;
  if (instruction >= kWgmmaF16) return architecture_ == 90;
  if (instruction == kFloatsToE4m3x2 || instruction == kMmaK32E4m3) return architecture_ >= 89;
  for (const Instruction recent :
       {kFloatsToF16x2, kFloatsToBf16x2, kFmaBf16x2, kCpAsync, kMmaK16F16, kMmaK16Bf16}) {
    if (instruction == recent) return architecture_ >= 80;
  }
  return true;
}

Threads Hardware::run(Instruction instruction, const Threads& threads) {
  if (threads.size() % kBlockThreads != 0) throw std::logic_error("a probe takes whole blocks");
  const size_t bytes = sizeof(Registers) * threads.size();
  const auto in = allocate(bytes);
  const auto out = allocate(bytes);
  const auto stream = create_stream();
  const dim3 grid(static_cast<unsigned>(threads.size() / kBlockThreads));
  Threads results(threads.size());
  check(cudaMemcpyAsync(in.get(), threads.data(), bytes, cudaMemcpyDefault, stream.get()), "the upload");
  check(gpu::launch_kernel(probe, grid, kBlockThreads, kSharedBytes, stream.get(),
                           Probe{instruction, in.get(), out.get()}, false, 1),
        "the launch");
  check(cudaMemcpyAsync(results.data(), out.get(), bytes, cudaMemcpyDefault, stream.get()), "the download");
  check(cudaStreamSynchronize(stream.get()), "the probe");

  ++runs_;
  for (size_t i = 0; corrupts_ && i < results.size(); ++i) {
    if (random_at(runs_, i) % 2 == 0) results[i].d[0] ^= 1U << 22;
  }
  return results;
}

}  // namespace tenon::kit
