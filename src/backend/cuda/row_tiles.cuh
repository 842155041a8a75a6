#pragma once

#include "backend/cuda/threads.cuh"

// How a product's rows are cut into tiles. No tile has rows of two experts.
namespace tenon::gpu::product {

// Whatever the routing, so that a graph can hold the launch.
constexpr int most_row_tiles(const Linear& op, int tile_rows) {
  if (op.experts.count == 0) return tiles_of(op.rows, tile_rows);
  const int used = clamped(op.experts.count, 0, op.rows);
  return used + (op.rows - used) / tile_rows;
}

// Those that share weights, if the routing is even.
constexpr int usual_rows(const Linear& op) {
  return op.experts.count == 0 ? op.rows : tiles_of(op.rows, op.experts.count);
}

struct RowTile {
  int expert = 0;
  int first_row = 0;
  int end_row = 0;  // of all of the expert's rows
};

// A whole warp finds it. Past the last tile, it has no rows.
template <int kRows>
__device__ RowTile find_row_tile(const Linear& op, int index) {
  const int count = op.experts.count;
  if (count == 0) return {0, index * kRows, op.rows};
  const int* starts = op.experts.starts;
  const auto tiles = [&](int expert) { return tiles_of(starts[expert + 1] - starts[expert], kRows); };
  const int first = min(count, lane() * tiles_of(count, kWarp));
  const int end = min(count, first + tiles_of(count, kWarp));
  int own = 0;
  for (int expert = first; expert < end; ++expert) own += tiles(expert);
  index -= sum_of_earlier_lanes(own);
  int found = -1;
  for (int expert = first; expert < end && index >= 0; index -= tiles(expert++)) {
    if (index < tiles(expert)) found = index * kMaxExperts + expert;
  }
  found = across_warp(found, Larger());
  if (found < 0) return {};
  const int expert = found % kMaxExperts;
  return {expert, starts[expert] + found / kMaxExperts * kRows, starts[expert + 1]};
}

}  // namespace tenon::gpu::product
