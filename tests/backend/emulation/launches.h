#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <functional>

// What the tests of the emulation run their kernels with.
namespace tenon::gpu {

// Enough that a mistake which shows one time in four is all but certain to show.
constexpr int kTries = 100;

struct Words {
  uint32_t* data = nullptr;
  int variant = 0;
};

inline cudaStream_t stream_on(int device) {
  cudaStream_t stream = nullptr;
  cudaSetDevice(device);
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  return stream;
}

inline cudaEvent_t recorded_in(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  EXPECT_EQ(cudaEventRecord(event, stream), cudaSuccess);
  return event;
}

// Pinned, or on the current device.
inline uint32_t* words(size_t count, bool pinned = true) {
  void* memory = nullptr;
  EXPECT_EQ(pinned ? cudaHostAlloc(&memory, 4 * count, 0) : cudaMalloc(&memory, 4 * count), cudaSuccess);
  return static_cast<uint32_t*>(memory);
}

inline cudaError_t launch(cudaStream_t stream, void (*kernel)(Words), Words operands, dim3 threads = 32,
                          size_t shared = 1024) {
  void* arguments[] = {&operands};
  return cudaLaunchKernel(kernel, 1, threads, arguments, shared, stream);
}

inline void run(void (*kernel)(Words), Words operands, int threads = 32) {
  cudaStream_t stream = stream_on(0);
  ASSERT_EQ(launch(stream, kernel, operands, threads), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
}

inline int failures_of(const std::function<bool()>& works) {
  int failures = 0;
  for (int i = 0; i < kTries; ++i) failures += works() ? 0 : 1;
  return failures;
}

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned cluster = 0;  // for none
  bool is_early = false;
};

template <typename Operands>
cudaError_t launch_as(Shape shape, cudaStream_t stream, void (*kernel)(Operands),
                      const std::type_identity_t<Operands>& operands) {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = shape.is_early;
  attributes[1].val.clusterDim = {shape.cluster, 1, 1};
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, 48 << 10,
                                  stream,       attributes,    shape.cluster > 0 ? 2U : 1U};
  return cudaLaunchKernelEx(&config, kernel, operands);
}

template <typename Operands>
void run_as(Shape shape, void (*kernel)(Operands), const std::type_identity_t<Operands>& operands) {
  cudaStream_t stream = stream_on(0);
  ASSERT_EQ(launch_as(shape, stream, kernel, operands), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
}

}  // namespace tenon::gpu
