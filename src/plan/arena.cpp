#include "plan/arena.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tenon {

namespace {

// In the order of `key`, highest first, each in the lowest gap that holds it.
template <typename Key>
Arena pack_by(std::span<const Lifetime> lifetimes, size_t alignment, Key key) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](size_t a, size_t b) {
    return std::pair(key(lifetimes[b]), a) < std::pair(key(lifetimes[a]), b);
  });

  using Extent = std::pair<size_t, size_t>;
  std::vector<std::vector<Extent>> taken_at;  // for each op
  std::vector<Extent> taken;
  Arena arena{std::vector<size_t>(lifetimes.size())};
  for (const size_t next : order) {
    const size_t bytes = round_up(lifetimes[next].bytes, alignment);
    const Range ops = lifetimes[next].ops;
    if (bytes == 0 || ops.empty()) continue;
    taken_at.resize(std::max<size_t>(taken_at.size(), ops.end));
    taken.clear();
    for (int op = ops.begin; op < ops.end; ++op)
      taken.insert(taken.end(), taken_at[op].begin(), taken_at[op].end());
    std::ranges::sort(taken);

    size_t& offset = arena.offsets[next];
    for (const auto& [begin, end] : taken) {
      if (offset + bytes <= begin) break;
      offset = std::max(offset, end);
    }
    for (int op = ops.begin; op < ops.end; ++op) taken_at[op].emplace_back(offset, offset + bytes);
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  for (const std::vector<Extent>& extents : taken_at) {
    size_t live = 0;
    for (const auto& [begin, end] : extents) live += end - begin;
    arena.live_bytes = std::max(arena.live_bytes, live);
  }
  return arena;
}

}  // namespace

Arena pack_arena(std::span<const Lifetime> lifetimes, size_t alignment) {
  Arena by_size = pack_by(lifetimes, alignment, [](const Lifetime& one) { return one.bytes; });
  if (by_size.bytes - by_size.live_bytes <= by_size.bytes / 20) return by_size;
  // Largest first can leave gaps that nothing long-lived fits in.
  Arena by_span =
      pack_by(lifetimes, alignment, [](const Lifetime& one) { return std::pair(one.ops.size(), one.bytes); });
  return by_span.bytes < by_size.bytes ? by_span : by_size;
}

}  // namespace tenon
