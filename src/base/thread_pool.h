#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/waiter.h"

namespace tenon {

// Runs numbered tasks on the calling thread and on workers that sleep when idle.
//
// Each thread works up through its own run of consecutive tasks, so it can prefetch for the next one, and
// then takes from the far end of the others' runs. A job waits for its tasks, never for its threads: a worker
// that the system has descheduled is simply not missed.
class ThreadPool {
 public:
  // `threads` counts the caller. Throws UsageError if they cannot be started.
  ThreadPool(int threads, Cores cores);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(shares_.size()); }

  // Calls `function(task, thread)`, which must not throw, for each task, and returns when all are done.
  template <typename Function>
  void run(int tasks, const Function& function) {
    if (tasks <= 1 || size() == 1) {
      for (int task = 0; task < tasks; ++task) function(task, 0);
      return;
    }
    dispatch(tasks, &function, [](const void* erased, int task, int thread) {
      (*static_cast<const Function*>(erased))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* function, int task, int thread);

  // Two cache lines, because processors fetch lines in pairs.
  struct alignas(128) Share {
    std::atomic<uint64_t> left = 0;  // a range of tasks; see thread_pool.cpp
    // Read only after taking a task, which keeps the job alive.
    const void* function = nullptr;
    Call call = nullptr;
  };

  void dispatch(int tasks, const void* function, Call call);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_ = false;
  alignas(128) std::atomic<int> unfinished_ = 0;
  Waiter finished_;
  alignas(128) Waiter posted_;
};

}  // namespace tenon
