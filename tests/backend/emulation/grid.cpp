#include "grid.h"

#include <cxxabi.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "failure.h"
#include "memory.h"
#include "settings.h"

// The instructions take most of the time, and are several times faster in wide vectors.
#if defined(__x86_64__) && !defined(__clang__)
#define TENON_VECTORISED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define TENON_VECTORISED [[gnu::flatten]]
#endif

namespace tenon::emulation {

constinit Running running;

namespace {

constexpr size_t kStackBytes = 128 << 10;

struct AsyncCopy {
  void* to;
  const void* from;
  int bytes;
  int group;
};

struct AsyncCopies {
  std::vector<AsyncCopy> pending;
  int committed_groups = 0;
};

// What every launch uses again.
struct Multiprocessor {
  Thread scheduler;
  std::array<Thread, kMaxThreads> threads;
  std::array<AsyncCopies, kMaxThreads> copies;
  std::vector<Mapping> stacks;
  Mapping shared{most_shared_bytes()};
};

Multiprocessor* multiprocessor = nullptr;
const Kernel* running_kernel = nullptr;
std::atomic<std::thread::id> host_thread;  // that which runs it
struct sigaction earlier_handler;

AsyncCopies& own_copies() { return multiprocessor->copies[running.thread - multiprocessor->threads.data()]; }

bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

ptrdiff_t shared_offset(const void* address) {
  return reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(running.shared);
}

bool is_shared(const void* address) {
  const ptrdiff_t offset = shared_offset(address);
  return offset >= 0 && offset + 16 <= static_cast<ptrdiff_t>(running.shared_bytes);
}

void check_shared(const char* instruction, const void* address) {
  if (is_shared(address) && is_aligned(address)) return;
  die("%s at offset %td of %zu bytes of shared memory is %s", instruction, shared_offset(address),
      running.shared_bytes, is_shared(address) ? "misaligned" : "out of range");
}

TENON_VECTORISED void compute(Stop instruction) {
  WarpRegisters& warp = running.warp;
  switch (instruction) {
    case Stop::kShuffle:
      warp.values = shuffle_xor(warp.values, warp.masks);
      return;
    case Stop::kShuffleFrom:
      warp.values = shuffle_from(warp.values, warp.masks);
      return;
    case Stop::kLdmatrix:
    case Stop::kLdmatrixTransposed:
      for (const void* row : warp.rows) check_shared("ldmatrix", row);
      return instruction == Stop::kLdmatrix ? ldmatrix<false>(warp.matrices, warp.rows)
                                            : ldmatrix<true>(warp.matrices, warp.rows);
    case Stop::kMmaK8F16:
      return mma<Element::kF16, 8>(warp.sums, warp.a8, warp.b8);
    case Stop::kMmaK16F16:
      return mma<Element::kF16, 16>(warp.sums, warp.a16, warp.b16);
    case Stop::kMmaK16BF16:
      return mma<Element::kBF16, 16>(warp.sums, warp.a16, warp.b16);
    case Stop::kMmaK32E4M3:
      return mma<Element::kE4M3, 32>(warp.sums, warp.a16, warp.b16);
    default:
      return;
  }
}

std::string describe_stop(const Thread& thread) {
  switch (thread.stop) {
    case Stop::kExit:
      return "has returned";
    case Stop::kBarrier:
      return "is at __syncthreads() on line " + std::to_string(thread.line);
    case Stop::kWarpBarrier:
      return "is at __syncwarp()";
    case Stop::kShuffle:
    case Stop::kShuffleFrom:
      return "is at a shuffle";
    case Stop::kLdmatrix:
    case Stop::kLdmatrixTransposed:
      return "is at ldmatrix";
    default:
      return "is at mma";
  }
}

[[noreturn]] void die_diverged(const Thread& one, const Thread& other) {
  const Thread* first = multiprocessor->threads.data();
  die("threads diverge: thread %td %s, and thread %td %s", &one - first, describe_stop(one).c_str(),
      &other - first, describe_stop(other).c_str());
}

void check_together(const Thread& one, const Thread& other) {
  if (one.stop != other.stop || one.line != other.line) die_diverged(one, other);
}

// Until it reaches a barrier or returns.
void run_warp(std::span<Thread> lanes, Random& random) {
  Thread& scheduler = multiprocessor->scheduler;
  Thread* first = &scheduler;
  const size_t order = random() % kLanes;
  for (size_t i = 0; i < kLanes; ++i) {
    if ((i ^ order) < lanes.size()) lanes[i ^ order].next = std::exchange(first, &lanes[i ^ order]);
  }
  while (true) {
    running.thread = first;
    switch_fiber(&scheduler.fiber, &first->fiber);
    running.thread = nullptr;
    for (const Thread& lane : lanes) check_together(lanes[0], lane);
    if (first->stop == Stop::kExit || first->stop == Stop::kBarrier) return;
    if (lanes.size() < kLanes) die("a warp of %zu lanes %s", lanes.size(), describe_stop(*first).c_str());
    compute(first->stop);
  }
}

void run_thread() {
  running_kernel->run_thread();
  // Copies that nothing waited for still read their sources.
  commit_async_copies();
  land_async_copies(0);
  stop_at(Stop::kExit);
}

Index index_in(const Index& size, uint64_t position) {
  return {static_cast<unsigned>(position % size.x), static_cast<unsigned>(position / size.x % size.y),
          static_cast<unsigned>(position / size.x / size.y)};
}

void run_block(std::span<Thread> threads, Random& random) {
  poison(running.shared, running.shared_bytes);
  std::vector<std::span<Thread>> warps;
  for (size_t i = 0; i < threads.size(); ++i) {
    // Staggered, or the tops of all the stacks would compete for the same cache sets.
    threads[i].fiber = make_fiber(multiprocessor->stacks[i].end() - i % kLanes * 1152, run_thread);
    if (i % kLanes == 0) warps.push_back(threads.subspan(i, std::min<size_t>(kLanes, threads.size() - i)));
  }
  while (!warps.empty()) {
    std::ranges::shuffle(warps, random);
    for (const std::span<Thread> warp : warps) run_warp(warp, random);
    // As on a GPU, a barrier does not wait for a warp that has returned.
    std::erase_if(warps, [](std::span<Thread> warp) { return warp[0].stop == Stop::kExit; });
    for (const std::span<Thread> warp : warps) check_together(warps[0][0], warp[0]);
  }
}

void on_fault(int signal, siginfo_t* fault, void* /*context*/) {
  const bool is_denied = fault->si_code == SEGV_PKUERR;
  if (host_thread == std::this_thread::get_id()) {
    die("illegal access to %p%s", fault->si_addr, is_denied ? ", which is another device's" : "");
  }
  if (is_denied) die("the host touched device memory at %p", fault->si_addr);
  // The access is tried again, and goes to whoever else wanted it.
  ::sigaction(signal, &earlier_handler, nullptr);
  if (fault->si_code <= 0) std::raise(signal);
}

}  // namespace

std::string name_of(const Kernel& kernel) {
  const std::unique_ptr<char, decltype(&std::free)> full(
      abi::__cxa_demangle(kernel.operands_type->name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = full.get();
  return name.substr(name.rfind(':') + 1);
}

void run_grid(const Kernel& kernel, Random& random) {
  if (multiprocessor == nullptr) multiprocessor = new Multiprocessor;
  running.grid_size = {kernel.grid.x, kernel.grid.y, kernel.grid.z};
  running.block_size = {kernel.block.x, kernel.block.y, kernel.block.z};
  running.shared_bytes = kernel.shared_bytes;
  running.shared =
      reinterpret_cast<unsigned char*>(multiprocessor->shared.end()) - round_up(kernel.shared_bytes, 16);
  const std::span threads(multiprocessor->threads.data(), kernel.block.x * kernel.block.y * kernel.block.z);
  while (multiprocessor->stacks.size() < threads.size()) multiprocessor->stacks.emplace_back(kStackBytes);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].index = index_in(running.block_size, i);
    threads[i].lane = static_cast<int>(i % kLanes);
  }

  const uint64_t blocks = uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z;
  uint64_t position = random() % blocks;
  uint64_t step = random() % blocks;
  while (std::gcd(step, blocks) != 1) ++step;
  running_kernel = &kernel;
  host_thread = std::this_thread::get_id();
  for (uint64_t i = 0; i < blocks; ++i, position = (position + step) % blocks) {
    running.block = index_in(running.grid_size, position);
    run_block(threads, random);
  }
  host_thread = std::thread::id();
}

void begin_async_copy(void* to, const void* from, int bytes) {
  check_shared("cp.async", to);
  if (!is_aligned(from)) die("the source of cp.async, %p, is misaligned", from);
  if (is_shared(from)) die("the source of cp.async is not in global memory");
  if (bytes < 0 || bytes > 16) die("cp.async of 16 bytes has a source of %d", bytes);
  // The copy may begin at once, and end as late as its wait.
  poison(to, 16);
  AsyncCopies& copies = own_copies();
  copies.pending.push_back({to, from, bytes, copies.committed_groups});
}

void commit_async_copies() {
  AsyncCopies& copies = own_copies();
  copies.committed_groups = copies.pending.empty() ? 0 : copies.committed_groups + 1;
}

void land_async_copies(int pending_groups) {
  auto& [pending, committed_groups] = own_copies();
  auto copy = pending.begin();
  for (; copy != pending.end() && copy->group < committed_groups - pending_groups; ++copy) {
    cp_async(copy->to, copy->from, copy->bytes);
  }
  pending.erase(pending.begin(), copy);
}

void trap(const char* why) { die("%s", why); }

void die(const char* format, ...) {
  std::fputs("emulated GPU: ", stderr);
  va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  if (host_thread == std::this_thread::get_id()) {
    const Index& block = running.block;
    std::fprintf(stderr, "\n  in a kernel of %s on sm_%d, seed %lu, block (%u, %u, %u)",
                 name_of(*running_kernel).c_str(), capability(), settings().seed, block.x, block.y, block.z);
    if (running.thread) std::fprintf(stderr, ", thread %td", running.thread - multiprocessor->threads.data());
  }
  std::fputs("\n", stderr);
  std::abort();
}

void explain_faults() {
  struct sigaction handler = {};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ::sigaction(SIGSEGV, &handler, &earlier_handler);
}

}  // namespace tenon::emulation

// What -fsanitize=alignment calls, and what it says of the access.
struct SourceLocation {
  const char* file;
  uint32_t line;
};

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void* access, void* address) {
  const auto* where = static_cast<const SourceLocation*>(access);
  tenon::emulation::die("misaligned access to %p at %s:%u", address, where->file, where->line);
}
