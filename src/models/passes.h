#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "graph/step.h"

// For laying out an encoder's pass.
namespace tenon {

inline std::vector<int> list_of(Range range) {
  std::vector<int> list(range.size());
  std::iota(list.begin(), list.end(), range.begin);
  return list;
}

// A pass with room for its inputs, in which every hidden row sees every other.
inline Step unmasked_pass(EncoderRows rows, int input_width) {
  Step pass{.encoder_rows = rows};
  pass.inputs.reserve(static_cast<size_t>(rows.inputs) * input_width);
  pass.add_mask({0, rows.hidden}, std::array{VisiblePage{0, rows.hidden}});
  return pass;
}

}  // namespace tenon
