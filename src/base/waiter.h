#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace tenon {

// Whether the threads that wait for one another can all run at once.
enum class Cores { kOwn, kShared };

// Waits for a condition on atomics: first spinning, then yielding, then asleep.
class Waiter {
 public:
  explicit Waiter(Cores cores) : spin_(cores == Cores::kOwn ? kSpin : Clock::duration::zero()) {}

  template <typename Condition>
  void wait(const Condition& ready) {
    if (ready()) return;
    const auto start = Clock::now();
    for (Clock::duration waited{}; waited < kStayAwake; waited = Clock::now() - start) {
      if (waited >= spin_) std::this_thread::yield();
      for (int i = 0; i < kPollsPerClockRead; ++i) {
        if (ready()) return;
        pause();
      }
    }
    std::unique_lock lock(mutex_);
    sleepers_.fetch_add(1, std::memory_order_acq_rel);
    wake_.wait(lock, ready);
    sleepers_.fetch_sub(1, std::memory_order_relaxed);
  }

  // Call after making the condition true.
  void notify() {
    // Adding zero orders this against the sleeper's increment: either it sees the condition, or we see it.
    if (sleepers_.fetch_add(0, std::memory_order_acq_rel) == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Longer than most tasks, since yielding to a busy neighbour costs a whole time slice.
  static constexpr Clock::duration kSpin = std::chrono::microseconds(100);
  // Longer than the gap between two steps, since waking takes as long as several ops.
  static constexpr Clock::duration kStayAwake = std::chrono::milliseconds(2);
  static constexpr int kPollsPerClockRead = 16;

  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  Clock::duration spin_;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace tenon
