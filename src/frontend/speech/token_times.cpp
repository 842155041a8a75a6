#include "frontend/speech/token_times.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include "base/view.h"

namespace tenon {
namespace {

// Lanes run across keys, so that the compiler can use them without reordering a sum.
constexpr int kKeysInTile = 16;
using Lanes = std::array<float, kKeysInTile>;
// The small vectors take no more than this many floats for each key.
constexpr int kSpareRows = 32;

void score(RowsView scores, const float* queries, const float* keys, size_t size) {
  std::vector<Lanes> tile(size);
  for (int first = 0; first < scores.width; first += kKeysInTile) {
    const int count = std::min(kKeysInTile, scores.width - first);
    for (int key = 0; key < count; ++key) {
      for (size_t i = 0; i < size; ++i) tile[i][key] = keys[(first + key) * size + i];
    }
    for (int row = 0; row < scores.rows; ++row) {
      Lanes sums{};
      for (size_t i = 0; i < size; ++i) {
#pragma GCC unroll 4
        for (int key = 0; key < kKeysInTile; ++key) sums[key] += queries[row * size + i] * tile[i][key];
      }
      std::copy_n(sums.begin(), count, scores.row(row) + first);
    }
  }
}

void softmax(std::span<float> row) {
  const float most = std::ranges::max(row);
  for (float& x : row) x = std::exp(x - most);
  const auto sum = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0));
  for (float& x : row) x /= sum;
}

// In doubles, since the square of a weight may be too small for a float.
void standardise_columns(RowsView weights) {
  std::vector<double> means(weights.width);
  std::vector<double> scales(weights.width);
  const auto for_each = [&](const auto& use) {
    for (int row = 0; row < weights.rows; ++row) {
      for (int column = 0; column < weights.width; ++column) use(weights.row(row)[column], column);
    }
  };
  for_each([&](float x, int column) { means[column] += x; });
  for (double& mean : means) mean /= weights.rows;
  for_each([&](float x, int column) { scales[column] += (x - means[column]) * (x - means[column]); });
  for (double& scale : scales) scale = scale > 0 ? 1 / std::sqrt(scale / weights.rows) : 0;
  for_each([&](float& x, int column) { x = static_cast<float>((x - means[column]) * scales[column]); });
}

// The row is mirrored at its ends. Half a selection sort of its shifted copies finds a tile's medians at
// once.
void filter_by_median(std::span<float> row, int width) {
  const int reach = width / 2;
  const int last = static_cast<int>(row.size()) - 1;
  if (last < reach) return;
  std::vector<float> padded(row.size() + width + kKeysInTile);
  for (int i = -reach; i <= last + reach; ++i) padded[i + reach] = row[last - std::abs(last - std::abs(i))];

  std::vector<Lanes> shifted(width);
  for (int first = 0; first <= last; first += kKeysInTile) {
    for (int copy = 0; copy < width; ++copy)
      std::memcpy(shifted[copy].data(), &padded[first + copy], sizeof(Lanes));
    Lanes greatest{};
    for (int left = width - 1; left >= reach; --left) {
      greatest = shifted[left];
      for (Lanes& other : std::span(shifted).first(left)) {
#pragma GCC unroll 4
        for (int i = 0; i < kKeysInTile; ++i) {
          const float one = other[i];
          const float most = greatest[i];
          other[i] = one < most ? one : most;
          greatest[i] = one > most ? one : most;
        }
      }
    }
    std::copy_n(greatest.begin(), std::min(kKeysInTile, last + 1 - first), &row[first]);
  }
}

// The column at which the path of the greatest sum, from corner to corner, enters each row. `sums` comes as
// the weights, and is left as the best sum up to each cell.
std::vector<int> warp(RowsView sums) {
  struct Cell {
    int row;
    int column;
  };
  const auto at = [&](Cell cell) {
    if (cell.row >= 0 && cell.column >= 0) return sums[cell.row][cell.column];
    return cell.row == cell.column ? 0 : -std::numeric_limits<float>::infinity();
  };
  const auto best_before = [&](Cell cell) {
    const Cell both{cell.row - 1, cell.column - 1};
    const Cell above{cell.row - 1, cell.column};
    const Cell left{cell.row, cell.column - 1};
    if (at(both) > at(above) && at(both) > at(left)) return both;
    return at(above) > at(both) && at(above) > at(left) ? above : left;
  };
  for (int row = 0; row < sums.rows; ++row) {
    for (int column = 0; column < sums.width; ++column) sums[row][column] += at(best_before({row, column}));
  }
  std::vector<int> entries(sums.rows);
  for (Cell cell{sums.rows - 1, sums.width - 1}; cell.row >= 0 && cell.column >= 0; cell = best_before(cell))
    entries[cell.row] = cell.column;
  return entries;
}

}  // namespace

std::vector<int> align_rows(const Alignment& alignment, const WindowAttention& window,
                            const std::stop_token& stop) {
  const int rows = window.rows.size();
  const size_t size = alignment.head_size;
  std::vector<float> weight_values(static_cast<size_t>(rows) * alignment.keys);
  std::vector<float> sum_values(static_cast<size_t>(rows) * window.sounding);
  const RowsView weights{weight_values.data(), static_cast<size_t>(alignment.keys), rows, alignment.keys};
  const RowsView sums{sum_values.data(), static_cast<size_t>(window.sounding), rows, window.sounding};
  const RowsView heard{weights.data, weights.stride, rows, window.sounding};

  for (size_t head = 0; head < static_cast<size_t>(alignment.heads); ++head) {
    if (stop.stop_requested()) return {};
    score(weights, &window.queries[(head * window.rows.end + window.rows.begin) * size],
          &window.keys[head * alignment.keys * size], size);
    for (int row = 0; row < rows; ++row) softmax(weights[row]);
    standardise_columns(heard);
    for (int row = 0; row < rows; ++row) {
      filter_by_median(heard[row], alignment.filter_width);
      std::ranges::transform(sums[row], heard[row], sums.row(row), std::plus());
    }
  }
  return warp(sums);
}

uint64_t alignment_bytes(const Alignment& alignment, int queries, int sounding) {
  const uint64_t probed = uint64_t{1} * alignment.heads * alignment.head_size * (alignment.keys + queries);
  const uint64_t matrices = uint64_t{1} * queries * (alignment.keys + sounding);
  return sizeof(float) * (probed + matrices + uint64_t{kSpareRows} * alignment.keys);
}

}  // namespace tenon
