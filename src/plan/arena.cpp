#include "plan/arena.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace tenon {

// Largest first, each in the lowest gap that holds it.
Arena pack_arena(std::span<const Lifetime> lifetimes, size_t alignment) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  Arena arena{std::vector<size_t>(lifetimes.size())};
  const auto offset_of = [&](size_t i) { return arena.offsets[i]; };
  const auto end_of = [&](size_t i) { return round_up(offset_of(i) + lifetimes[i].bytes, alignment); };
  std::vector<size_t> placed;  // by offset
  for (const size_t next : order) {
    if (lifetimes[next].bytes == 0) break;
    for (const size_t other : placed) {
      if ((lifetimes[next].ops & lifetimes[other].ops).empty()) continue;
      if (end_of(next) <= offset_of(other)) break;
      arena.offsets[next] = std::max(offset_of(next), end_of(other));
    }
    placed.insert(std::ranges::upper_bound(placed, offset_of(next), {}, offset_of), next);
    arena.bytes = std::max(arena.bytes, end_of(next));
  }
  return arena;
}

}  // namespace tenon
