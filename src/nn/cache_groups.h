#pragma once

#include <span>
#include <vector>
#include "nn/attention.h"

namespace tenon {

// Puts each layer in a cache group, and returns the groups. A block is as large as the largest group, so the
// layers of each window are dealt out to groups of about one size. Those without a window come first.
std::vector<CacheGroup> assign_cache_groups(std::span<AttentionConfig> layers);

}  // namespace tenon
