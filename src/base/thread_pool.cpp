#include "base/thread_pool.h"

#include <system_error>

#include "base/error.h"
#include "base/range.h"

namespace tenon {
namespace {

// Both ends of a range in one word, so that one addition takes a task from either. The end is kept negated.
// A thread that comes too late pushes its end past the other, which leaves the range empty.
constexpr uint64_t kTakeFirst = 1;
constexpr uint64_t kTakeLast = uint64_t{1} << 32;

uint64_t packed(Range tasks) { return kTakeFirst * tasks.begin - kTakeLast * tasks.end; }

Range unpacked(uint64_t word) { return {static_cast<int>(word), -static_cast<int>(word >> 32)}; }

bool has_tasks(const std::atomic<uint64_t>& left) {
  return !unpacked(left.load(std::memory_order_relaxed)).empty();
}

}  // namespace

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
    Share& share = shares_[thread];
    share.function = function;
    share.call = call;
    share.left.store(packed(share_of(tasks, takers, thread)), std::memory_order_release);
  }
  posted_.notify();
  take_tasks(0);
  finished_.wait([this] { return unfinished_.load(std::memory_order_acquire) == 0; });
}

void ThreadPool::take_tasks(int thread) {
  int done = 0;
  for (int i = 0; i < size(); ++i) {
    Share& share = shares_[(thread + i) % size()];
    while (has_tasks(share.left)) {
      const Range left =
          unpacked(share.left.fetch_add(i == 0 ? kTakeFirst : kTakeLast, std::memory_order_acquire));
      if (left.empty()) break;
      share.call(share.function, i == 0 ? left.begin : left.end - 1, thread);
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done && thread != 0) {
    finished_.notify();
  }
}

void ThreadPool::work(int thread) {
  while (!stopping_.load(std::memory_order_acquire)) {
    posted_.wait(
        [&] { return has_tasks(shares_[thread].left) || stopping_.load(std::memory_order_acquire); });
    take_tasks(thread);
  }
}

}  // namespace tenon
