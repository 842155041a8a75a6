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
  kBarrier,
  kWarpBarrier,
  kShuffle,
  kShuffleFrom,
  kLdmatrix,
  kLdmatrixTransposed,
  kMmaK8F16,
  kMmaK16F16,
  kMmaK16BF16,
  kMmaK32E4M3,
};

struct alignas(64) Thread {
  Fiber fiber;
  Thread* next = nullptr;  // the warp's next lane to run, or the scheduler
  Index index;
  int lane = 0;
  Stop stop = Stop::kExit;
  int line = 0;  // of the stop, where the source tells it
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
};

struct Running {
  Thread* thread = nullptr;  // null between lanes
  Index block;
  Index block_size;
  Index grid_size;
  unsigned char* shared = nullptr;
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

[[noreturn]] void trap(const char* why);

inline uint32_t shuffle(Stop kind, uint32_t lanes, uint32_t value, int other) {
  if (lanes != ~0U) trap("only shuffles of a whole warp are emulated");
  running.warp.values[running.thread->lane] = value;
  running.warp.masks[running.thread->lane] = other;
  stop_at(kind);
  return running.warp.values[running.thread->lane];
}

// 75 or 80: that which the kernels were compiled for.
int capability();

}  // namespace tenon::emulation
