#include "races.h"

#include "cluster.h"
#include "hopper.h"
#include "layouts.h"

namespace tenon::emulation {
namespace {

using Entry = PieceHistory::Entry;

[[gnu::cold, gnu::noinline]] void report(const Block& block, size_t piece, const Access& access,
                                         const Entry& other, bool is_write) {
  if (block.cluster->has_lost_copy) return;
  const size_t offset = piece * kPieceBytes + std::countr_zero(other.bytes);
  if (other.agent == kBarrierOwner) {
    die("%s at offset %zu of shared memory touches a barrier", access.name, offset);
  }
  const std::string who = block.cluster->describe(other.agent);
  if (access.after.knows({other.agent, other.time})) {
    die("%s at offset %zu of shared memory follows a write by %s with no fence_shared_for_async between",
        access.name, offset, who.c_str());
  }
  die("%s at offset %zu of block %d's shared memory races with a %s by %s", access.name, offset, block.rank,
      is_write ? "write" : "read", who.c_str());
}

void check_after_write(const Block& block, size_t piece, uint16_t bytes, const Access& access) {
  const Entry& write = block.history[piece].write;
  if ((write.bytes & bytes) == 0) return;
  const bool needs_fence = access.proxy == Proxy::kAsync && block.cluster->is_warp(write.agent);
  const auto agent = static_cast<Agent>(write.agent + (needs_fence ? kFencedSharedWrites : kWrites));
  if (!access.after.knows({agent, write.time})) report(block, piece, access, write, true);
}

void record(Entry& entry, Moment moment, uint16_t bytes) {
  if (entry.agent == moment.agent && entry.time == moment.time) bytes |= entry.bytes;
  entry = {moment.time, moment.agent, bytes};
}

Entry& place_for_read(PieceHistory& history, const Access& access) {
  for (Entry& read : history.reads) {
    if (read.bytes == 0 || read.agent == access.moment.agent) return read;
  }
  return history.reads[access.moment.agent % history.reads.size()];
}

template <typename Visit>
void for_each_piece(size_t offset, size_t bytes, const Visit& visit) {
  for (const size_t end = offset + bytes; offset < end;) {
    const size_t count = std::min<size_t>(kPieceBytes - offset % kPieceBytes, end - offset);
    visit(offset / kPieceBytes, static_cast<uint16_t>(((1U << count) - 1) << offset % kPieceBytes));
    offset += count;
  }
}

// The fence covers all writes that the warp knows of, its own among them.
void fence_writes(Role role) {
  Warp& warp = hopper_warp();
  for (const Warp* writer : warp.block->cluster->warps) {
    warp.clock.learn({writer->agent(role), warp.clock.time_of(writer->agent(kWrites))});
  }
  warp.tick();
}

// Called for every access of the code that is compiled with -fsanitize=kernel-address, the host's included.
[[gnu::always_inline]] inline void on_access(const void* address, size_t bytes, bool is_write) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const Thread* thread = running.thread;
  if (thread == nullptr) return;
  const auto stack = reinterpret_cast<uintptr_t>(thread->stack_top) - kStackBytes;
  if (at - stack < kStackBytes || frame - stack >= kStackBytes) return;
  Cluster& cluster = *running_warp->block->cluster;
  if (!cluster.is_watched) cluster.watch();
  const uintptr_t offset = at - reinterpret_cast<uintptr_t>(running.shared);
  if (offset < running.shared_bytes) {
    if (offset + bytes > running.shared_bytes) die("an access runs past the end of shared memory");
    return is_write ? note_write("a write", address, bytes) : note_read("a read", address, bytes);
  }
  if (!is_write || at - reinterpret_cast<uintptr_t>(thread) < sizeof(Thread) ||
      at - reinterpret_cast<uintptr_t>(&running) < sizeof running || !cluster.memory.holds(address)) {
    return;
  }
  check_kernel_ahead_has_ended("a write to global memory");
  cluster.global_writes.note(*running_warp, address, bytes);
}

}  // namespace

void note_read(Block& block, size_t offset, size_t bytes, const Access& access) {
  for_each_piece(offset, bytes, [&](size_t piece, uint16_t mask) {
    check_after_write(block, piece, mask, access);
    record(place_for_read(block.history[piece], access), access.moment, mask);
  });
}

void note_write(Block& block, size_t offset, size_t bytes, const Access& access) {
  for_each_piece(offset, bytes, [&](size_t piece, uint16_t mask) {
    check_after_write(block, piece, mask, access);
    for (Entry& read : block.history[piece].reads) {
      if ((read.bytes & mask) == 0) continue;
      if (!access.after.knows({read.agent, read.time})) report(block, piece, access, read, false);
      read.bytes &= static_cast<uint16_t>(~mask);
    }
    record(block.history[piece].write, access.moment, mask);
  });
}

void note_read(const char* name, const void* address, size_t bytes) {
  Warp& warp = *running_warp;
  note_read(*warp.block, shared_offset(address), bytes, {name, warp.clock, warp.now(kReads)});
}

void note_write(const char* name, const void* address, size_t bytes) {
  Warp& warp = *running_warp;
  note_write(*warp.block, shared_offset(address), bytes, {name, warp.clock, warp.now(kWrites)});
}

void check_kernel_ahead_has_ended(const char* action) {
  const Cluster& cluster = *running_warp->block->cluster;
  if (!cluster.kernel.is_early || cluster.has_lost_copy || running_warp->clock.knows({kKernelAhead, 1}))
    return;
  die("%s comes before wait_for_prerequisites in a kernel that was launched early", action);
}

void fence_shared_writes() { fence_writes(kFencedSharedWrites); }

void fence_global_writes() {
  fence_writes(kFencedGlobalWrites);
  running_warp->block->cluster->global_writes.note_fence();
}

void GlobalWrites::note(const Warp& warp, const void* address, size_t bytes) {
  for_each_piece(reinterpret_cast<uintptr_t>(address), bytes, [&](size_t piece, uint16_t /*mask*/) {
    pages_[piece / kPagePieces][piece % kPagePieces] = {warp.now(kFencedGlobalWrites),
                                                        warp.block->cluster->position, fences_};
  });
}

void GlobalWrites::check_fenced(const Warp& reader, const void* address, size_t bytes) const {
  const Cluster& cluster = *reader.block->cluster;
  if (pages_.empty() || cluster.has_lost_copy) return;
  const auto begin = reinterpret_cast<uintptr_t>(address);
  for (size_t piece = begin / kPieceBytes; piece * kPieceBytes < begin + bytes; ++piece) {
    const auto page = pages_.find(piece / kPagePieces);
    if (page == pages_.end()) {
      piece |= kPagePieces - 1;
      continue;
    }
    // Clocks do not reach from one cluster to another, so there any later fence must do.
    const Write& write = page->second[piece % kPagePieces];
    if (write.moment.time == 0 ||
        (write.cluster == cluster.position ? reader.clock.knows(write.moment) : write.fences < fences_)) {
      continue;
    }
    die("a load reads global memory that the kernel wrote, with no fence_global_for_async and barrier "
        "between");
  }
}

}  // namespace tenon::emulation

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define TENON_HOOKS(bytes)                                  \
  void __asan_load##bytes##_noabort(const void* address) {  \
    tenon::emulation::on_access(address, bytes, false);     \
  }                                                         \
  void __asan_store##bytes##_noabort(const void* address) { \
    tenon::emulation::on_access(address, bytes, true);      \
  }

extern "C" {
TENON_HOOKS(1)
TENON_HOOKS(2)
TENON_HOOKS(4)
TENON_HOOKS(8)
TENON_HOOKS(16)
void __asan_loadN_noabort(const void* address, size_t bytes) {
  tenon::emulation::on_access(address, bytes, false);
}
void __asan_storeN_noabort(const void* address, size_t bytes) {
  tenon::emulation::on_access(address, bytes, true);
}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char* /*file*/) {}
void __asan_after_dynamic_init() {}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
