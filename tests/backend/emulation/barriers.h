#pragma once

#include <string>
#include <vector>

#include "clock.h"
#include "copies.h"

namespace tenon::emulation {

struct Block;
struct Warp;

// An mbarrier. Its loads land, and so its phase ends, only when a thread waits for it.
struct Barrier {
  // Whether a wait for the phase of this parity would end now.
  bool lets_pass(int parity) const { return static_cast<int>((phase + (is_due() ? 1 : 0)) % 2) != parity; }
  bool is_due() const { return missing == 0 && issued_bytes == expected_bytes; }
  std::string describe() const;

  size_t offset = 0;
  int arrivals = 0;
  Agent agent = 0;  // whose time is the count of phases that have ended
  const Thread* maker = nullptr;
  Moment made;
  Moment published;

  uint32_t phase = 0;
  bool is_awaited = true;  // the phase before, by some thread
  int missing = 0;
  int64_t expected_bytes = 0;
  int64_t issued_bytes = 0;
  std::vector<Box> loads;
  Clock arrived;
  Clock released;
};

// For a load of the running thread's, which will end its present phase.
Barrier& barrier_for_load(Block& block, uint32_t address);
void add_load(Barrier& barrier, const Box& box);

}  // namespace tenon::emulation
