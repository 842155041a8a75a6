#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/range.h"

namespace tenon {

// Bytes that are needed while some ops run.
struct Lifetime {
  size_t bytes = 0;
  Range ops;
};

struct Arena {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  size_t live_bytes = 0;  // the most that is alive at once; the rest is lost to gaps
};

// Gives each an offset, so that those alive together never overlap.
Arena pack_arena(std::span<const Lifetime> lifetimes, size_t alignment);

}  // namespace tenon
