#include "grammar/budget.h"

#include <malloc.h>

#include <ctime>
#include <exception>

#include "base/error.h"

namespace tenon::grammar {
namespace {

constexpr uintptr_t kMaxStackBytes = uintptr_t{1} << 20;
// Reading a thread's clock is a system call.
constexpr uint32_t kAllocationsPerClockReading = 256;

// operator new has no argument to carry it.
thread_local Budget* current = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

uintptr_t stack_position() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

void count_block(void* block, int sign) {
  if (current != nullptr) current->count(sign * static_cast<int64_t>(malloc_usable_size(block)));
}

}  // namespace

std::chrono::nanoseconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Budget::Budget(const Limits& limits)
    : limits_(limits), start_(thread_time()), stack_start_(stack_position()) {
  TENON_ASSERT(current == nullptr);
  current = this;
}

Budget::~Budget() { current = nullptr; }

std::chrono::nanoseconds Budget::elapsed() const { return thread_time() - start_; }

void Budget::check() const {
  if (exceeded_ != nullptr) throw OverBudget(exceeded_);
}

void Budget::admit(size_t bytes) {
  if (static_cast<double>(bytes) > static_cast<double>(limits_.bytes - bytes_)) exceeded_ = "memory";
  if (stack_position() + kMaxStackBytes < stack_start_) exceeded_ = "stack";
  if (++allocations_ % kAllocationsPerClockReading == 0 &&
      (elapsed() > limits_.cpu_time || (limits_.cancelled != nullptr && *limits_.cancelled))) {
    exceeded_ = "time";
  }
  if (exceeded_ != nullptr && std::uncaught_exceptions() == 0) check();
}

// The names are the linker's, for operator new and both forms of operator delete.
void* real_new(size_t bytes) asm("__real__Znwm");
void real_delete(void* block) noexcept asm("__real__ZdlPv");
void real_sized_delete(void* block, size_t bytes) noexcept asm("__real__ZdlPvm");
void* counted_new(size_t bytes) asm("__wrap__Znwm");
void counted_delete(void* block) noexcept asm("__wrap__ZdlPv");
void counted_sized_delete(void* block, size_t bytes) noexcept asm("__wrap__ZdlPvm");

void* counted_new(size_t bytes) {
  if (current == nullptr) return real_new(bytes);
  current->admit(bytes);
  void* block = real_new(bytes);
  count_block(block, 1);
  return block;
}

void counted_delete(void* block) noexcept {
  count_block(block, -1);
  real_delete(block);
}

void counted_sized_delete(void* block, size_t bytes) noexcept {
  count_block(block, -1);
  real_sized_delete(block, bytes);
}

}  // namespace tenon::grammar
