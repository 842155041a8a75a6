#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "fiber.h"
#include "instructions.h"

// What a kernel's code sees of the emulation. One lane runs at a time, until it needs others; when all of its
// warp have stopped, the instruction is computed once for them.
namespace tenon::emulation {

struct Index {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

enum class Stop : uint8_t {
  kExit,
  // A lane waits at these by itself.
  kBarrierWait,
  kPrerequisites,
  // From here on, they need the whole warp.
  kBarrier,
  kClusterBarrier,
  kWarpBarrier,
  // And from here on they may have operands.
  kNamedBarrier,
  kNamedArrival,
  kShuffle,
  kShuffleFrom,
  kLdmatrix,
  kLdmatrixTransposed,
  kStmatrixX2,
  kStmatrixX4,
  kMmaK8F16,
  kMmaK16F16,
  kMmaK16BF16,
  kMmaK32E4M3,
  kWgmmaFence,
  kWgmma,
  kWgmmaCommit,
  kWgmmaWait,
  kGiveUpRegisters,
  kTakeRegisters,
};

struct alignas(64) Thread {
  Fiber fiber;
  Thread* next = nullptr;  // the warp's next lane to run, or the scheduler
  char* stack_top = nullptr;
  Index index;
  int line = 0;  // of the stop, where the source tells it
  Stop stop = Stop::kExit;
  uint8_t lane = 0;
};

// The operands of wgmma that are the same in all threads.
struct Wgmma {
  bool operator==(const Wgmma&) const = default;

  uint64_t a;
  uint64_t b;
  int columns;
  Element element;
  bool has_words;  // in place of `a`
  bool is_transposed;
  bool keeps;
};

// Nothing here overlaps: a lane writes its next operands before later lanes have read their results.
struct alignas(64) WarpRegisters {
  Lanes<float, 4> sums;
  Lanes<uint32_t, 4> a16;
  Lanes<uint32_t, 2> b16;
  Lanes<uint32_t, 2> a8;
  Lanes<uint32_t, 1> b8;
  Lanes<uint32_t, 4> matrices;
  std::array<const void*, kLanes> rows;
  std::array<uint32_t, kLanes> values;
  std::array<int, kLanes> masks;
  std::array<float*, kLanes> wgmma_sums;
  std::array<const Wgmma*, kLanes> wgmma;
};

// A 32-bit address has the rank of its block in its top bits. Dynamic shared memory has the least alignment
// that the kernels declare, so those that need more must make it themselves.
constexpr int kRankShift = 24;
constexpr uint32_t kSharedBase = 1024 + 128;

struct Running {
  Thread* thread = nullptr;  // null between lanes
  Index block;
  Index block_size;
  Index grid_size;
  unsigned char* shared = nullptr;
  uint32_t shared_address = 0;
  size_t shared_bytes = 0;
  WarpRegisters warp{};
};

// Guarded, like all of the emulation, by the API's one mutex.
[[gnu::visibility("hidden")]] extern Running running;

// Returns when the lanes that this one needs have arrived too.
[[gnu::always_inline]] inline void stop_at(Stop stop, int line = 0) {
  Thread* self = running.thread;
  self->stop = stop;
  self->line = line;
  running.thread = self->next;
  switch_fiber(&self->fiber, &self->next->fiber);
}

void begin_async_copy(void* to, const void* from, int bytes);
void commit_async_copies();
void land_async_copies(int pending_groups);

void allow_dependents();
void await_prerequisites();

[[noreturn]] void trap(const char* why);

inline uint32_t shuffle(Stop kind, uint32_t lanes, uint32_t value, int other) {
  if (lanes != ~0U) trap("only shuffles of a whole warp are emulated");
  running.warp.values[running.thread->lane] = value;
  running.warp.masks[running.thread->lane] = other;
  stop_at(kind);
  return running.warp.values[running.thread->lane];
}

// That which the kernels were compiled for, such as 80, unless the settings choose another.
int capability();

}  // namespace tenon::emulation
