#pragma once

#include "backend/cuda/visibility.cuh"

// The arithmetic that every attention kernel shares, so that all give the same bits.
namespace tenon::gpu {

constexpr int kKeyTiles = kSegment / kTile;

__device__ inline float exp_of(float x) { return fast_exp2(x * numeric::kLog2E); }
__device__ inline float shift_for(float max) { return max == kMinusInfinity ? 0 : max; }

// How a segment joins those before it. One that the query does not see changes no bit.
struct Shares {
  float old = 0;
  float next = 0;

  __device__ float merge(float total, float value) const { return fmaf(value, next, total * old); }
};

struct Softmax {
  float max = kMinusInfinity;
  float sum = 0;

  __device__ Shares take(const Softmax& segment) {
    const float before = max;
    max = fmaxf(max, segment.max);
    const Shares shares{exp_of(before - shift_for(max)), exp_of(segment.max - shift_for(max))};
    sum = shares.merge(sum, segment.sum);
    return shares;
  }
};

// Before a query's first segment. Its sink counts as a key that has no value.
__device__ inline Softmax first_softmax(const Attention& op, const Assignment& own, int query) {
  if (op.sinks == nullptr) return {};
  return {op.sinks[own.head(query)], 1};
}

// cap * tanh(score / cap), in a few instructions.
__device__ inline void cap_scores(const Attention& op, Sums (&scores)[kKeyTiles]) {
  if (op.soft_cap == 0) return;
  const float slope = fast_divide(2 * numeric::kLog2E, op.soft_cap);
#pragma unroll
  for (int n = 0; n < kKeyTiles * Sums::kCount; ++n) {
    float& score = scores[n / Sums::kCount].values[n % Sums::kCount];
    score = op.soft_cap - fast_divide(2 * op.soft_cap, fast_exp2(score * slope) + 1);
  }
}

// Four lanes hold each row of a tile.
template <typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, of_other_lane(value, kRowLaneStep));
  return combine(value, of_other_lane(value, 2 * kRowLaneStep));
}

// Visits the lane's values in one of its rows, with their tile and their column, less lane_column(), in it.
template <int kCount, typename Visit>
__device__ void along_row(Sums (&tiles)[kCount], int lane_row, const Visit& visit) {
#pragma unroll
  for (int n = 0; n < kCount * Sums::kCount; ++n) {
    const int index = n % Sums::kCount;
    if (lane_row_of(index) == lane_row)
      visit(tiles[n / Sums::kCount].values[index], n / Sums::kCount, column_of(index));
  }
}

__device__ inline void mask(Sums (&scores)[kKeyTiles], int lane_row, Positions seen) {
  if (seen.is_full()) return;
  along_row(scores, lane_row, [&](float& score, int tile, int column) {
    if ((seen.tile(tile) >> lane_column() >> column & 1U) == 0) score = kMinusInfinity;
  });
}

// Replaces one row's scores with its weights.
__device__ inline Softmax weigh(Sums (&scores)[kKeyTiles], int lane_row) {
  Softmax segment;
  along_row(scores, lane_row, [&](float score, int, int) { segment.max = fmaxf(segment.max, score); });
  segment.max = across_row(segment.max, [](float a, float b) { return fmaxf(a, b); });
  const float shift = shift_for(segment.max);
  along_row(scores, lane_row, [&](float& score, int, int) {
    score = exp_of(score - shift);
    segment.sum += score;
  });
  segment.sum = across_row(segment.sum, Plus());
  return segment;
}

}  // namespace tenon::gpu
