#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <new>

namespace tenon::grammar {

// A few bytes of grammar can ask for exponential work, and XGrammar has no way to be interrupted. But its
// long loops, like ours, and its deep recursions allocate, so the linker sends operator new through here (see
// CMakeLists.txt). While a Budget exists, its thread's allocations throw OverBudget once a limit has been
// passed.
//
// Code under a budget must not allocate in a noexcept function, as the destructor of Json does.
class Budget {
 public:
  struct Limits {
    int64_t bytes = 0;  // allocated and not yet freed
    std::chrono::nanoseconds cpu_time{};
    const std::atomic<bool>* cancelled = nullptr;
  };

  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  int64_t bytes() const { return bytes_; }
  std::chrono::nanoseconds elapsed() const;
  // Streams swallow exceptions, so call this before trusting a result.
  void check() const;

  // For the allocation functions.
  void admit(size_t bytes);
  void count(int64_t bytes) { bytes_ += bytes; }

 private:
  const Limits limits_;
  const std::chrono::nanoseconds start_;
  const uintptr_t stack_start_;
  int64_t bytes_ = 0;
  uint32_t allocations_ = 0;
  const char* exceeded_ = nullptr;
};

// The CPU time that the calling thread has used.
std::chrono::nanoseconds thread_time();

class OverBudget : public std::bad_alloc {
 public:
  explicit OverBudget(const char* resource) : resource_(resource) {}
  // "memory", "time" or "stack".
  const char* what() const noexcept override { return resource_; }

 private:
  const char* resource_;
};

}  // namespace tenon::grammar
