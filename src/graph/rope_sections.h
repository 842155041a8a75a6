#pragma once

#include "base/portable.h"

namespace tenon {

// A token's rotary positions under M-RoPE: its time, its row and its column. In text they are equal.
constexpr int kRopeAxes = 3;

// How many of a head's pairs each of those turns.
struct RopeSections {
  int time = 0;
  int row = 0;
  int column = 0;
  bool interleaved = false;  // the pairs are dealt out in turn, and those left over go to time

  TENON_PORTABLE bool empty() const { return row + column == 0; }
  TENON_PORTABLE int axis_of(int pair) const {
    if (!interleaved) return pair < time ? 0 : pair < time + row ? 1 : 2;
    const int axis = pair % kRopeAxes;
    return pair < kRopeAxes * (axis == 1 ? row : column) ? axis : 0;
  }
};

}  // namespace tenon
