#pragma once

#include <array>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "clock.h"

// Finds accesses to the same bytes that no barrier or fence puts in order. Warps are the unit, so a race
// between the lanes of one warp shows only in the orders of lanes that give wrong results.
namespace tenon::emulation {

struct Block;
struct Warp;

// Its time is 1 once the kernel ahead has ended.
constexpr Agent kKernelAhead = 0;
// The writer of a barrier's bytes, whom nobody ever knows of.
constexpr Agent kBarrierOwner = 0xffff;

// A warp is four agents with the same times, since these become known at different points.
enum Role : uint8_t { kWrites, kReads, kFencedSharedWrites, kFencedGlobalWrites, kRoles };

// Whose route to memory an access takes: that of threads, or that of the copy engine and wgmma.
enum class Proxy : uint8_t { kGeneric, kAsync };

struct Access {
  const char* name;
  const Clock& after;
  Moment moment;  // from which on it is over
  Proxy proxy = Proxy::kGeneric;
};

// The latest accesses to a piece of shared memory. Where there is no room for one, a race can be missed, but
// none is made up.
struct PieceHistory {
  struct Entry {
    uint32_t time = 0;
    Agent agent = 0;
    uint16_t bytes = 0;  // a mask
  };

  Entry write;
  std::array<Entry, 3> reads;
};

// Each dies of a race, and otherwise records the access.
void note_read(Block& block, size_t offset, size_t bytes, const Access& access);
void note_write(Block& block, size_t offset, size_t bytes, const Access& access);

// A running warp's own access to its block's shared memory.
void note_read(const char* name, const void* address, size_t bytes);
void note_write(const char* name, const void* address, size_t bytes);

// Dies if the kernel was launched early and the running warp may still be ahead of the one before.
void check_kernel_ahead_has_ended(const char* action);

// What a grid's threads have written to global memory, which the copy engine sees only after a fence.
class GlobalWrites {
 public:
  void note(const Warp& warp, const void* address, size_t bytes);
  void note_fence() { ++fences_; }
  void check_fenced(const Warp& reader, const void* address, size_t bytes) const;

 private:
  struct Write {
    Moment moment;
    uint64_t cluster = 0;
    uint64_t fences = 0;
  };

  static constexpr size_t kPagePieces = 64;
  std::unordered_map<uintptr_t, std::array<Write, kPagePieces>> pages_;
  uint64_t fences_ = 0;
};

}  // namespace tenon::emulation
