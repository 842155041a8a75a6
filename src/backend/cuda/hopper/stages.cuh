#pragma once

// By this spelling, so that the tests' include path can put another in its place.
#include <backend/cuda/hopper/ptx.cuh>

#include "backend/cuda/hopper/descriptors.h"
#include "backend/cuda/threads.cuh"

// How Hopper's kernels use shared memory, and how their warps wait for one another and for the copy engine.
namespace tenon::gpu::hopper {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarp;

// The compiler keeps wgmma asynchronous only in branches that it knows to be the same for a whole warp.
__device__ inline int warpgroup() { return __shfl_sync(~0U, thread() / kGroupThreads, 0); }

// Of a multiprocessor's 228 KiB, the driver takes one for each block.
constexpr int shared_bytes_of_each(int blocks) { return (228 / blocks - 1) * 1024; }

// Shared memory begins with across_block()'s scratch and the barriers. Lines follow, from the next multiple
// of kSwizzleSpan on.
constexpr int kMostStages = 24;
constexpr int kMostBarriers = 2 * kMostStages + 2;
constexpr int kBarrierBytes = 8;
constexpr int kBytesBeforeLines = 2 * kSwizzleSpan;
static_assert(kBlockScratch<float> + kMostBarriers * kBarrierBytes <= kSwizzleSpan);

__device__ inline uint32_t barrier_at(int index) {
  return ptx::shared_address(shared_memory()) + kBlockScratch<float> + index * kBarrierBytes;
}

__device__ inline uint32_t first_line() {
  return (barrier_at(kMostBarriers) + kSwizzleSpan - 1) & ~uint32_t{kSwizzleSpan - 1};
}

template <typename T>
__device__ T* pointer_to(uint32_t address) {
  return reinterpret_cast<T*>(shared_memory() + (address - ptx::shared_address(shared_memory())));
}

// One thread's waits at barriers in shared memory, each of which is bounded: a kernel that is wrong about the
// copy engine must not hang the card. A thread that has given up leaves every such barrier alone from then
// on, since one arrival too many is a fault. It still meets the others at the barriers of threads, so these
// end.
class Waiter {
 public:
  __device__ explicit Waiter(int* timed_out) : timed_out_(timed_out) {}

  __device__ bool has_given_up() const { return has_given_up_; }

  __device__ void wait(uint32_t barrier, int parity) {
    if (has_given_up_ || ptx::barrier_try_wait(barrier, parity)) return;
    // It counts the milliseconds that it sees and not the clock's, so another process's turn on the card is
    // one.
    uint32_t last = 0;
    for (int seen = 0; !ptx::barrier_try_wait(barrier, parity);) {
      const auto now = static_cast<uint32_t>(ptx::nanoseconds() >> 20);
      if (now == last) continue;
      last = now;
      ++seen;
      // The flag is across the bus, and a short wait may see two milliseconds.
      if (seen > 2 && (seen > kMostMilliseconds || *timed_out_ != 0)) {
        *timed_out_ = 1;
        has_given_up_ = true;
        return;
      }
    }
  }

 private:
  // A copy takes microseconds, and no thread waits here for another kernel.
  static constexpr int kMostMilliseconds = 250;

  volatile int* timed_out_;
  bool has_given_up_ = false;
};

// A ring of stages. Each has a barrier that the copy engine completes, and one at which the warps that have
// read it arrive.
class Stages : public Waiter {
 public:
  __device__ Stages(uint32_t memory, int stage_bytes, int stages, int* timed_out)
      : Waiter(timed_out), memory_(memory), stage_bytes_(stage_bytes), stages_(stages) {}

  // By one thread.
  __device__ void init(int reading_warps) const {
    for (int stage = 0; stage < stages_; ++stage) {
      ptx::barrier_init(barrier_at(2 * stage), 1);
      ptx::barrier_init(barrier_at(2 * stage + 1), reading_warps);
    }
    ptx::fence_barrier_init();
  }

  __device__ uint32_t stage() const { return memory_ + stage_ * stage_bytes_; }
  __device__ uint32_t filled() const { return barrier_at(2 * stage_); }
  __device__ uint32_t emptied() const { return filled() + kBarrierBytes; }

  __device__ void wait_until_filled() { wait(filled(), parity_); }
  __device__ void wait_until_emptied() { wait(emptied(), parity_ ^ 1); }

  // For the whole warp, at a stage's emptied(), in each of the blocks that fill it.
  template <bool kInCluster = false>
  __device__ void release(uint32_t barrier, int blocks = 1) const {
    if (lane() >= blocks || has_given_up()) return;
    if constexpr (kInCluster) {
      ptx::barrier_arrive_in_cluster(ptx::in_block(barrier, lane()));
    } else {
      ptx::barrier_arrive(barrier);
    }
  }

  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  uint32_t memory_;
  int stage_bytes_;
  int stages_;
  int stage_ = 0;
  int parity_ = 0;
};

}  // namespace tenon::gpu::hopper
