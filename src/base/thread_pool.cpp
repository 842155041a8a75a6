#include "base/thread_pool.h"

#include <system_error>

#include "base/error.h"
#include "base/range.h"

namespace tenon {

ThreadPool::ThreadPool(int threads, Cores cores) : shares_(threads), finished_(cores), posted_(cores) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (const std::system_error& error) {
    stop();
    throw UsageError("cannot start {} threads ({}); lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_.store(true, std::memory_order_release);
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(int tasks, const void* function, Call call) {
  unfinished_.store(tasks, std::memory_order_relaxed);
  const int takers = std::min(tasks, size());
  for (int thread = takers - 1; thread >= 0; --thread) {
    const Range range = share_of(tasks, takers, thread);
    Share& share = shares_[thread];
    share.end = range.end;
    share.function = function;
    share.call = call;
    share.left.store(range.size(), std::memory_order_release);
  }
  posted_.notify();
  take_tasks(0);
  finished_.wait([this] { return unfinished_.load(std::memory_order_acquire) == 0; });
}

void ThreadPool::take_tasks(int thread) {
  int done = 0;
  for (int i = 0; i < size(); ++i) {
    Share& share = shares_[(thread + i) % size()];
    while (share.left.load(std::memory_order_relaxed) > 0) {
      const int left = share.left.fetch_sub(1, std::memory_order_acquire);
      if (left <= 0) break;
      share.call(share.function, share.end - left, thread);
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done && thread != 0) {
    finished_.notify();
  }
}

void ThreadPool::work(int thread) {
  const std::atomic<int>& left = shares_[thread].left;
  while (!stopping_.load(std::memory_order_acquire)) {
    posted_.wait([&] {
      return left.load(std::memory_order_acquire) > 0 || stopping_.load(std::memory_order_acquire);
    });
    take_tasks(thread);
  }
}

}  // namespace tenon
