#include "grammar/compiler.h"

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "base/machine.h"
#include "grammar/budget.h"
#include "grammar/compile.h"

namespace tenon::grammar {

struct Job {
  explicit Job(Source asked) : source(std::move(asked)) {}

  void finish(std::shared_ptr<const Compiled> result, std::string problem) {
    const std::scoped_lock lock(mutex);
    compiled = std::move(result);
    error = std::move(problem);
    finished = true;
    changed.notify_all();
    for (const auto& [owner, wake] : wakers) wake();
  }

  const Source source;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const Compilation*, std::function<void()>> wakers;
  bool finished = false;
  std::shared_ptr<const Compiled> compiled;  // null if it failed
  std::string error;
};

Compilation::Compilation(std::shared_ptr<Job> job, std::function<void()> wake) : job_(std::move(job)) {
  const std::scoped_lock lock(job_->mutex);
  if (wake) job_->wakers.emplace(this, std::move(wake));
}

Compilation::~Compilation() {
  const std::scoped_lock lock(job_->mutex);
  job_->wakers.erase(this);
}

bool Compilation::finished() const {
  const std::scoped_lock lock(job_->mutex);
  return job_->finished;
}

std::shared_ptr<const Compiled> Compilation::result() const {
  std::unique_lock lock(job_->mutex);
  job_->changed.wait(lock, [&] { return job_->finished; });
  if (!job_->compiled) throw GrammarError("{}", job_->error);
  return job_->compiled;
}

class Compiler::Workshop {
 public:
  Workshop(const Tokenizer& tokenizer, int logits) : translator_(tokenizer, logits) {}
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;

  ~Workshop() {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    has_work_.notify_all();
  }

  std::shared_ptr<Job> find_or_queue(Source source) {
    const std::scoped_lock lock(mutex_);
    const auto is_same = [&](const std::shared_ptr<Job>& job) { return job && job->source == source; };
    for (auto entry = cache_.begin(); entry != cache_.end(); ++entry) {
      if (!is_same(entry->job)) continue;
      cache_.splice(cache_.begin(), cache_, entry);
      return entry->job;
    }
    std::erase_if(live_, [](const std::weak_ptr<Job>& job) { return job.expired(); });
    for (const std::weak_ptr<Job>& live : live_) {
      if (std::shared_ptr<Job> job = live.lock(); is_same(job)) return job;
    }
    if (threads_.empty()) {
      threads_.emplace_back([this] { work(new_jobs_); });
      threads_.emplace_back([this] {
        yield_to_other_threads();
        work(long_jobs_);
      });
    }
    auto job = std::make_shared<Job>(std::move(source));
    live_.push_back(job);
    new_jobs_.push_back(job);
    has_work_.notify_all();
    return job;
  }

 private:
  struct Entry {
    std::shared_ptr<Job> job;
    uint64_t bytes = 0;
  };

  // Every entry counts as at least this, which keeps the list short enough to search.
  static constexpr uint64_t kEntryBytes = kCacheBytes / 1024;

  static constexpr std::chrono::milliseconds kMoment{50};

  using Queue = std::deque<std::weak_ptr<Job>>;

  void work(Queue& queue) {
    while (const std::shared_ptr<Job> job = next_job(queue)) {
      const bool is_long = &queue == &long_jobs_;
      std::shared_ptr<const Compiled> compiled;
      std::string error;
      try {
        compiled = translator_.compile(job->source, is_long ? kMaxCompileTime : kMoment, stopping_);
      } catch (const OverBudget& over) {
        if (!is_long && !stopping_ && std::string_view(over.what()) == "time") {
          const std::scoped_lock lock(mutex_);
          long_jobs_.push_back(job);
          has_work_.notify_all();
          continue;
        }
        error = fmt::format(
            "compiling it takes too much {} (the limits are {} s and {} MiB). Use fewer properties, less "
            "nesting or "
            "smaller repetition counts",
            over.what(), kMaxCompileTime.count(), kMaxCompileBytes >> 20);
      } catch (const std::exception& failure) {
        error = failure.what();
      }
      // Failures are kept too, so that a client's retries cost nothing.
      remember({job, kEntryBytes + job->source.text_bytes() + (compiled ? compiled->bytes : 0)});
      job->finish(std::move(compiled), std::move(error));
    }
  }

  std::shared_ptr<Job> next_job(Queue& queue) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<Job> job;
    while (!job) {
      has_work_.wait(lock, [&] { return stopping_ || !queue.empty(); });
      if (queue.empty()) break;
      job = queue.front().lock();
      queue.pop_front();
    }
    return job;
  }

  void remember(Entry entry) {
    if (entry.bytes > kCacheBytes) return;
    std::list<Entry> evicted;  // freed once the mutex is released
    const std::scoped_lock lock(mutex_);
    cached_bytes_ += entry.bytes;
    cache_.push_front(std::move(entry));
    while (cached_bytes_ > kCacheBytes) {
      cached_bytes_ -= cache_.back().bytes;
      evicted.splice(evicted.end(), cache_, std::prev(cache_.end()));
    }
  }

  Translator translator_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::atomic<bool> stopping_ = false;
  Queue new_jobs_;
  Queue long_jobs_;
  std::vector<std::weak_ptr<Job>> live_;  // cached or not
  std::list<Entry> cache_;                // the latest first
  uint64_t cached_bytes_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

Compiler::Compiler(const Tokenizer& tokenizer, int logits)
    : workshop_(std::make_unique<Workshop>(tokenizer, logits)) {}

Compiler::~Compiler() = default;

std::unique_ptr<Compilation> Compiler::start(Source source, std::function<void()> wake) {
  return std::make_unique<Compilation>(workshop_->find_or_queue(std::move(source)), std::move(wake));
}

}  // namespace tenon::grammar
