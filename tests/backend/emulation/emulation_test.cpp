// The emulation must notice what would go wrong on a GPU. Each mistake here is beside its correct form.

#include <backend/cuda/ptx.cuh>

#include "launches.h"

namespace tenon::gpu {
namespace {

uint32_t* shared_words() { return reinterpret_cast<uint32_t*>(ptx::shared_memory()); }

__global__ void store(Words op) { *op.data = op.variant; }
__global__ void copy_to_next(Words op) { op.data[1] = op.data[0]; }

TEST(EmulatedKernel, FreshMemoryIsNotANumber) {
  uint32_t* data = words(2);
  run([](Words op) { op.data[0] = shared_words()[5]; }, {data});
  EXPECT_TRUE(std::isnan(__uint_as_float(data[0])));
  EXPECT_TRUE(std::isnan(ptx::f16_to_float(static_cast<uint16_t>(data[1]))));
}

TEST(EmulatedKernel, AMissingBarrierShows) {
  uint32_t* data = words(1);
  const auto passes_a_value = [&](int has_barrier) {
    const auto kernel = [](Words op) {
      if (threadIdx.x == 0) shared_words()[0] = 7;
      if (op.variant != 0) __syncthreads();
      if (threadIdx.x == 32) *op.data = shared_words()[0];
    };
    run(kernel, {data, has_barrier}, 64);
    return *data == 7;
  };
  EXPECT_EQ(failures_of([&] { return passes_a_value(1); }), 0);
  EXPECT_GT(failures_of([&] { return passes_a_value(0); }), 0);
}

TEST(EmulatedKernel, AnAsynchronousCopyLandsOnlyAtItsWait) {
  const auto kernel = [](Words op) {
    shared_words()[4] = 0;
    for (int group = 0; group < 2; ++group) {
      ptx::cp_async(shared_words() + 4 * group, op.data, 4);
      ptx::cp_async_commit_group();
    }
    ptx::cp_async_wait_group<1>();
    std::memcpy(op.data + 4, shared_words(), 32);
  };
  uint32_t* data = words(12);
  data[0] = 7;
  run(kernel, {data}, 1);
  EXPECT_EQ(data[4], 7);
  EXPECT_EQ(data[5], 0);
  EXPECT_TRUE(std::isnan(__uint_as_float(data[8])));
}

TEST(EmulatedKernel, BadAccessesAbort) {
  uint32_t* data = words(64);
  uint32_t unpinned = 0;
  EXPECT_DEATH(run(store, {data + 64}), "illegal access");
  EXPECT_DEATH(run(store, {&unpinned}), "not pinned");
  EXPECT_DEATH(run([](Words) { shared_words()[256] = 0; }, {}), "illegal access");
  const auto load_two = [](Words op) { op.data[0] = *reinterpret_cast<uint64_t*>(op.data + 1) > 0; };
  EXPECT_DEATH(run(load_two, {data}), "misaligned access");
  EXPECT_DEATH(run([](Words op) { ptx::cp_async(shared_words(), op.data + 1, 16); }, {data}), "misaligned");
  const auto load_matrix = [](Words op) {
    uint32_t matrices[4];
    ptx::ldmatrix(matrices, shared_words() + op.variant);
  };
  run(load_matrix, {data, 252});
  EXPECT_DEATH(run(load_matrix, {data, 2}), "misaligned");
  EXPECT_DEATH(run(load_matrix, {data, 256}), "out of range");
}

TEST(EmulatedKernel, DivergenceAborts) {
  const auto half_shuffle = [](Words) {
    if (threadIdx.x < 16) __shfl_xor_sync(~0U, 0, 1);
  };
  EXPECT_DEATH(run(half_shuffle, {}), "threads diverge");
  const auto two_barriers = [](Words) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  EXPECT_DEATH(run(two_barriers, {}, 64), "threads diverge");
}

TEST(EmulatedKernel, LaunchesHaveLimits) {
  const Words operands{words(1)};
  cudaStream_t second = stream_on(1);
  cudaStream_t first = stream_on(0);
  EXPECT_EQ(launch(second, store, operands), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(launch(first, store, operands, {32, 33}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(first, store, operands, 32, 49 << 10), cudaErrorInvalidValue);
  EXPECT_NE(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10), cudaSuccess);
  EXPECT_EQ(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10), cudaSuccess);
  EXPECT_EQ(launch(first, store, operands, 32, 49 << 10), cudaSuccess);
  cudaSetDevice(1);
  EXPECT_EQ(launch(second, store, operands, 32, 49 << 10), cudaErrorInvalidValue);
}

TEST(EmulatedKernel, APeersMemoryNeedsAccess) {
  cudaSetDevice(1);
  uint32_t* data = words(1, false);
  EXPECT_DEATH(run(store, {data}), "illegal access");
  cudaSetDevice(0);
  ASSERT_EQ(cudaDeviceEnablePeerAccess(1, 0), cudaSuccess);
  run(store, {data});
}

TEST(EmulatedStream, AMissingEventShows) {
  uint32_t* data = words(2);
  cudaStream_t writer = stream_on(0);
  cudaStream_t reader = stream_on(0);
  int value = 0;
  const auto passes_a_value = [&](bool waits) {
    launch(writer, store, {data, ++value});
    if (waits) cudaStreamWaitEvent(reader, recorded_in(writer));
    launch(reader, copy_to_next, {data});
    cudaStreamSynchronize(writer);
    cudaStreamSynchronize(reader);
    return data[1] == data[0];
  };
  EXPECT_EQ(failures_of([&] { return passes_a_value(true); }), 0);
  EXPECT_GT(failures_of([&] { return passes_a_value(false); }), 0);
}

TEST(EmulatedStream, APinnedSourceIsReadWhenTheCopyRuns) {
  cudaStream_t stream = stream_on(0);
  uint32_t* device = words(2, false);
  uint32_t* pinned = words(1);
  uint32_t unpinned = *pinned = 1;
  cudaMemcpyAsync(device, pinned, 4, cudaMemcpyDefault, stream);
  cudaMemcpyAsync(device + 1, &unpinned, 4, cudaMemcpyDefault, stream);
  unpinned = *pinned = 2;
  uint32_t* back = words(2);
  cudaMemcpyAsync(back, device, 8, cudaMemcpyDeviceToHost, stream);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(back[0], 2);
  EXPECT_EQ(back[1], 1);
  EXPECT_EQ(cudaMemcpyAsync(back, device + 1, 8, cudaMemcpyDefault, stream), cudaErrorInvalidValue);
}

TEST(EmulatedGraph, AMissingEdgeShows) {
  uint32_t* data = words(2);
  cudaStream_t other = stream_on(1);
  cudaStream_t origin = stream_on(0);
  const auto failures = [&](bool has_edge) {
    cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
    cudaEvent_t before = recorded_in(origin);
    launch(origin, store, {data, 7});
    cudaStreamWaitEvent(other, has_edge ? recorded_in(origin) : before);
    cudaSetDevice(1);
    launch(other, copy_to_next, {data});
    cudaStreamWaitEvent(origin, recorded_in(other));
    cudaSetDevice(0);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(origin, &graph), cudaSuccess);
    cudaGraphInstantiateWithFlags(&ready, graph, 0);
    return failures_of([&] {
      data[0] = data[1] = 0;
      cudaGraphLaunch(ready, origin);
      cudaStreamSynchronize(origin);
      return data[1] == 7;
    });
  };
  EXPECT_EQ(failures(true), 0);
  EXPECT_GT(failures(false), 0);
}

TEST(EmulatedGraph, CapturesFollowTheRules) {
  const Words operands{words(1)};
  cudaStream_t origin = stream_on(0);
  cudaStream_t other = stream_on(0);
  cudaEvent_t outside = recorded_in(other);
  cudaEvent_t inside = nullptr;
  const auto capture = [&](const std::function<void()>& body) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(origin, cudaStreamCaptureModeThreadLocal);
    body();
    return cudaStreamEndCapture(origin, &graph);
  };
  EXPECT_EQ(capture([&] { inside = recorded_in(origin); }), cudaSuccess);
  EXPECT_EQ(cudaStreamWaitEvent(other, inside), cudaErrorCapturedEvent);
  EXPECT_EQ(capture([&] { cudaStreamWaitEvent(origin, outside); }), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(capture([&] { cudaStreamSynchronize(other); }), cudaErrorStreamCaptureInvalidated);
  const auto fork = [&] {
    cudaStreamWaitEvent(other, recorded_in(origin));
    launch(other, store, operands);
  };
  EXPECT_EQ(capture(fork), cudaErrorStreamCaptureUnjoined);
}

#if defined(__aarch64__)
using CompilerHalf = __fp16;
#else
using CompilerHalf = _Float16;
#endif

TEST(EmulatedInstruction, HalvesRoundAsTheCompilersDo) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto exact = static_cast<float>(__builtin_bit_cast(CompilerHalf, static_cast<uint16_t>(bits)));
    const float widened = ptx::f16_to_float(static_cast<uint16_t>(bits));
    ASSERT_TRUE(std::isnan(exact) ? std::isnan(widened) : __float_as_uint(widened) == __float_as_uint(exact));
  }
  // Every tie between two halves, and its neighbours.
  for (uint64_t tie = 0; tie <= ~0U; tie += 0x1000) {
    for (const int offset : {-1, 0, 1}) {
      const float value = __uint_as_float(static_cast<uint32_t>(tie + offset));
      if (std::isnan(value)) continue;
      const auto expected = __builtin_bit_cast(uint16_t, static_cast<CompilerHalf>(value));
      if (ptx::float_to_f16(value) != expected) FAIL() << value;
    }
  }
}

}  // namespace
}  // namespace tenon::gpu
