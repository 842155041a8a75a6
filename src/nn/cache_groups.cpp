#include "nn/cache_groups.h"

#include <algorithm>
#include <map>
#include <ranges>
#include "base/error.h"

namespace tenon {

std::vector<CacheGroup> assign_cache_groups(std::span<AttentionConfig> layers) {
  struct Alike {
    std::vector<AttentionConfig*> layers;
    int64_t width = 0;  // of their keys together
  };
  std::map<int, Alike> by_window;
  int64_t total = 0;
  for (AttentionConfig& layer : layers) {
    const int64_t width = int64_t{layer.kv_heads} * layer.head_size;
    by_window[layer.window].layers.push_back(&layer);
    by_window[layer.window].width += width;
    total += width;
  }
  TENON_ASSERT(by_window.size() < kMaxCacheGroups);
  // Rounding up may add a group for each window.
  int64_t unit = total;
  for (const Alike& alike : std::views::values(by_window)) unit = std::min(unit, alike.width);
  unit = std::max(unit, ceil_div(total, kMaxCacheGroups - std::ssize(by_window)));

  std::vector<CacheGroup> groups;
  for (const auto& [window, alike] : by_window) {
    const auto count = static_cast<size_t>(std::min(ceil_div(alike.width, unit), std::ssize(alike.layers)));
    // In turn, so that every pipeline stage has its share of each group.
    for (size_t i = 0; i < alike.layers.size(); ++i)
      alike.layers[i]->cache_group = static_cast<int>(groups.size() + i % count);
    groups.insert(groups.end(), count, {window});
  }
  return groups;
}

}  // namespace tenon
