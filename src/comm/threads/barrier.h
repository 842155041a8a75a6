#pragma once

#include <atomic>
#include <cstdint>

#include "base/waiter.h"

namespace tenon {

// Unlike std::barrier, it spins for long enough that ranks on their own cores never enter the kernel.
class Barrier {
 public:
  Barrier(int threads, Cores cores) : threads_(static_cast<uint64_t>(threads)), waiter_(cores) {}

  void arrive_and_wait() {
    const uint64_t ticket = arrivals_.fetch_add(1, std::memory_order_acq_rel);
    const uint64_t complete = (ticket / threads_ + 1) * threads_;
    if (ticket + 1 == complete) {
      waiter_.notify();
    } else {
      waiter_.wait([&] { return arrivals_.load(std::memory_order_acquire) >= complete; });
    }
  }

 private:
  alignas(128) std::atomic<uint64_t> arrivals_ = 0;
  uint64_t threads_;
  Waiter waiter_;
};

}  // namespace tenon
