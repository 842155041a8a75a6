#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// The inner loop of resizing: each output line is a weighted sum of neighbouring input lines.
namespace tenon {

// Weights are fixed point, with room left for 8 bits of sample, an overshoot and a sign.
constexpr int kWeightBits = 22;

struct Blend {
  int first = 0;  // the input line of weights[0]
  std::vector<int32_t> weights;
  int32_t padding_weight = 0;  // the sum of those that fall on padding
};

// Writes one line for each blend. All lines, `padding` too, are `length` bytes long, and those of `out` lie
// end to end.
void blend_lines(std::span<const Blend> blends, const uint8_t* in, size_t in_stride, const uint8_t* padding,
                 size_t length, uint8_t* out);

}  // namespace tenon
