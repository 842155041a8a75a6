#include "grid.h"

#include <cxxabi.h>

#include <atomic>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "cluster.h"
#include "settings.h"

namespace tenon::emulation {
namespace {

std::atomic<std::thread::id> host_thread;  // that which runs a kernel
struct sigaction earlier_handler;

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

Grid::Grid(const Kernel& kernel, const Memory& memory, Random& random)
    : cluster_(std::make_unique<Cluster>(kernel, memory, random)),
      clusters_(uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z / cluster_->blocks.size()),
      first_(random() % clusters_) {
  cluster_->start(first_);
}

Grid::~Grid() = default;

bool Grid::start_early() {
  cluster_->is_ahead = true;
  run_cluster();
  cluster_->is_ahead = false;
  return std::ranges::all_of(cluster_->blocks,
                             [](const auto& block) { return block->has_launched_dependents; });
}

void Grid::finish() {
  uint64_t step = cluster_->random() % clusters_;
  while (std::gcd(step, clusters_) != 1) ++step;
  run_cluster();
  for (uint64_t next = (first_ + step) % clusters_; next != first_; next = (next + step) % clusters_) {
    cluster_->start(next);
    run_cluster();
  }
}

void Grid::run_cluster() {
  running_warp = cluster_->warps[0];
  host_thread = std::this_thread::get_id();
  cluster_->run();
  host_thread = std::thread::id();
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
                 name_of(running_warp->block->cluster->kernel).c_str(), capability(), settings().seed,
                 block.x, block.y, block.z);
    if (running.thread)
      std::fprintf(stderr, ", thread %td", running.thread - running_warp->block->threads.data());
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
