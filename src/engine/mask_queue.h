#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "engine/request.h"

namespace tenon {

// Prepares token masks off the engine's thread. Those that have proved slow get a thread of their own, which
// yields to all other work. No thread starts before the first is needed.
class MaskQueue {
 public:
  struct Job {
    RequestId id = 0;
    std::shared_ptr<TokenMask> mask;
    std::atomic<bool> is_busy = false;  // while it is, only the queue touches the mask
  };

  // `wake` is called, on any thread, when take_finished() has something.
  MaskQueue(int threads, std::function<void()> wake) : quick_threads_(threads), wake_(std::move(wake)) {}

  // One that is dropped before its turn is skipped.
  void push(const std::shared_ptr<Job>& job);
  std::vector<RequestId> take_finished();

 private:
  struct Lane {
    std::deque<std::weak_ptr<Job>> jobs;
    std::condition_variable_any has_jobs;
  };

  void work(Lane& lane, const std::stop_token& stop);

  const int quick_threads_;
  const std::function<void()> wake_;
  std::mutex mutex_;
  Lane quick_;
  Lane slow_;
  std::vector<RequestId> finished_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace tenon
