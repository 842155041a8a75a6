#include "nn/sharding.h"

#include <algorithm>
#include <numeric>

namespace tenon {

Range channels_of_rank(int channels, int ranks, int rank) {
  return (share_of(ceil_div(channels, kPanel), ranks, rank) * kPanel) & Range{0, channels};
}

Range own_channels(const Scope& scope, int channels) {
  return channels_of_rank(channels, scope.builder().ranks(), scope.builder().rank());
}

Range deal_heads(const Scope& scope, const CacheShape& whole) {
  const auto [kind, heads, head_size, group] = whole;
  std::vector<int64_t>& cached = scope.recording().cached_width[{kind, group}];
  const int ranks = scope.builder().ranks();
  cached.resize(ranks);
  std::vector<int> lightest(ranks);
  std::iota(lightest.begin(), lightest.end(), 0);
  std::ranges::sort(lightest, {}, [&](int rank) { return std::pair(cached[rank], rank); });

  std::vector<int> counts(ranks, heads / ranks);
  for (int i = 0; i < heads % ranks; ++i) ++counts[lightest[i]];
  for (int rank = 0; rank < ranks; ++rank) cached[rank] += int64_t{counts[rank]} * head_size;

  const int rank = scope.builder().rank();
  const int first = std::accumulate(counts.begin(), counts.begin() + rank, 0);
  return {first, first + counts[rank]};
}

Tensor gather(const Scope& scope, Tensor part, int width) {
  Builder& builder = scope.builder();
  if (builder.ranks() == 1) return part;
  const Tensor whole = builder.tensor(part.rows, width, part.element);
  builder.record(op::Gather{part.id, whole.id});
  return whole;
}

Tensor gather_to_first(const Scope& scope, Tensor part, int width) {
  if (scope.builder().rank() == 0) return gather(scope, part, width);
  scope.builder().record(op::Gather{part.id, kNone});
  return {kNone, part.rows, width};
}

}  // namespace tenon
