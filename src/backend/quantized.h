#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "checkpoint/weight_format.h"

// The scalar steps of the numeric rules for quantized products and caches, which the host's back ends share.
namespace tenon::numeric {

// A block of one row, as a product with integer weights takes it. For each block in ascending order,
//   sum = fma(the exact sum of input code * (weight code - middle), weight scale * scale, sum)
// and then, if the weights have zeros,
//   sum = fma(weight scale * zero, minus_sum, sum).
// A 4-bit float counts as twice its value, and the input's scale is halved. With NVFP4 the first and the last
// 16 inputs of a block are summed, and chained, one after the other.
struct InputBlock {
  std::array<int8_t, kQuantBlock> codes;
  float scale;
  float minus_sum;  // of the codes, times the scale
  // What the weights' middle takes off the exact sum: all of it, and for each half modulo 2^16.
  int32_t start;
  std::array<uint16_t, 2> half_starts;  // with NVFP4, the last 16 inputs' `start` instead
};

// Adding this to a float of a small magnitude rounds it to a whole number, which is left in the low bits.
constexpr float kCodeRounder = 0x1.8p23F;

// Inputs 2i and 2i + 1 together get at most 128, so that AVX2's sum of two products with bytes cannot
// saturate, and each half keeps to kMostInputNorm. Lane i of `squares` sums the inputs i mod 4.
inline float input_scale(float widest_pair, const std::array<float, 4>& squares) {
  constexpr float kLeastScale = 1e-15F;  // below it, the squares would underflow
  const float even = squares[0] + squares[1];
  const float odd = squares[2] + squares[3];
  if (!std::isfinite(even + odd)) return std::numeric_limits<float>::quiet_NaN();
  const float scale = std::max(widest_pair * (1.0F / 127), std::sqrt(std::max(even, odd)) *
                                                               (1.0F / (kMostInputNorm - kNormFromRounding)));
  return scale < kLeastScale ? 0 : scale;
}

// An 8-bit cache keeps a scale for each key and each value, which maps its largest element to the type's.
// Returns that scale, and divides `head` by it.
inline float scale_for_cache(DType type, std::span<float> head) {
  // The bits of magnitudes sort as they do, with NaN above all.
  uint32_t largest = 0;
  for (const float x : head) largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(x)));
  const float scale = std::bit_cast<float>(largest) / (type == DType::kFp8 ? kMostFp8 : 127);
  const float inverse = scale > 0 ? 1 / scale : 0;
  for (float& x : head) x *= inverse;
  return scale;
}

}  // namespace tenon::numeric
