#pragma once

#include <cstdint>
#include <limits>

namespace tenon {

// What the planner is told about the machine.
struct Host {
  uint64_t memory_bytes = 0;
  int cores = 1;
  uint64_t available_bytes = std::numeric_limits<uint64_t>::max();  // of that memory, now
};

}  // namespace tenon
