#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "comm/threads/barrier.h"

namespace tenon {

// A thread for each rank, the caller's being the first. Unlike a pool's tasks, they all run at once, so they
// may wait for one another.
class RankThreads {
 public:
  RankThreads(int ranks, Cores cores);
  ~RankThreads();
  RankThreads(const RankThreads&) = delete;
  RankThreads& operator=(const RankThreads&) = delete;

  // Calls `job` on every rank and waits for all. Rethrows the lowest rank's exception, so a job that waits
  // for other ranks must not throw.
  void run(const std::function<void(int rank)>& job);

 private:
  void post(const std::function<void(int rank)>* job);
  void run_job(int rank);
  void follow(int rank);
  void stop();

  const std::function<void(int rank)>* job_ = nullptr;  // null: stop
  std::atomic<uint64_t> jobs_posted_ = 0;
  Waiter posted_;
  std::vector<std::exception_ptr> failures_;
  std::vector<std::thread> followers_;
  Barrier finished_;
};

}  // namespace tenon
