#include "comm/threads/rank_threads.h"

#include <system_error>

#include "base/error.h"

namespace tenon {

RankThreads::RankThreads(int ranks, Cores cores) : posted_(cores), failures_(ranks), finished_(ranks, cores) {
  try {
    for (int rank = 1; rank < ranks; ++rank) followers_.emplace_back([this, rank] { follow(rank); });
  } catch (const std::system_error& error) {
    stop();
    throw UsageError("cannot start {} ranks ({}); lower --tensor-parallel-size", ranks, error.what());
  }
}

RankThreads::~RankThreads() { stop(); }

void RankThreads::stop() {
  post(nullptr);
  for (std::thread& follower : followers_) follower.join();
}

void RankThreads::post(const std::function<void(int rank)>* job) {
  job_ = job;
  jobs_posted_.fetch_add(1, std::memory_order_release);
  posted_.notify();
}

void RankThreads::run(const std::function<void(int rank)>& job) {
  post(&job);
  run_job(0);
  for (const std::exception_ptr& failure : failures_) {
    if (failure) std::rethrow_exception(failure);
  }
}

void RankThreads::run_job(int rank) {
  failures_[rank] = nullptr;
  try {
    (*job_)(rank);
  } catch (...) {
    failures_[rank] = std::current_exception();
  }
  finished_.arrive_and_wait();
}

void RankThreads::follow(int rank) {
  for (uint64_t done = 0;; ++done) {
    posted_.wait([&] { return jobs_posted_.load(std::memory_order_acquire) > done; });
    if (job_ == nullptr) return;
    run_job(rank);
  }
}

}  // namespace tenon
