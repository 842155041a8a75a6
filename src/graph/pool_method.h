#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include "base/portable.h"

namespace tenon {

// How a text's rows become one. Sums are one fp32 chain from its first row to its last.
enum class PoolMethod : uint8_t {
  kFirst,
  kLast,
  kMean,
  kMax,
  kSumOverRoot,   // of their number
  kWeightedMean,  // by their places, from 1
};

// As sentence-transformers names them.
constexpr std::array<std::string_view, 6> kPoolMethodNames{
    "cls", "lasttoken", "mean", "max", "mean_sqrt_len_tokens", "weightedmean"};

constexpr std::string_view name_of(PoolMethod method) {
  return kPoolMethodNames[static_cast<size_t>(method)];
}

// The arithmetic of one column, which every back end shares.
struct ColumnPool {
  PoolMethod method = PoolMethod::kMean;
  int rows = 1;

  // The rows that count are those from this one on, and before the next.
  TENON_PORTABLE int begin() const { return method == PoolMethod::kLast ? rows - 1 : 0; }
  TENON_PORTABLE int end() const { return method == PoolMethod::kFirst ? 1 : rows; }

  // `total` begins as the first row that counts. A NaN stays.
  TENON_PORTABLE float add(float total, int row, float x) const {
    if (method == PoolMethod::kMax) return x <= total || total != total ? total : x;
    return total + (method == PoolMethod::kWeightedMean ? static_cast<float>(row + 1) * x : x);
  }

  TENON_PORTABLE float divisor() const {
    const auto count = static_cast<float>(rows);
    if (method == PoolMethod::kWeightedMean) return count * (count + 1) / 2;
    return method == PoolMethod::kMean ? count : method == PoolMethod::kSumOverRoot ? sqrtf(count) : 1;
  }
};

}  // namespace tenon
