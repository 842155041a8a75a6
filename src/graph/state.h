#pragma once

#include <algorithm>
#include "base/portable.h"
#include "base/range.h"

namespace tenon {

// A rank's heads of one recurrent layer. Value heads, in groups of neighbours, share a key head.
struct StateShape {
  static constexpr int kMostSize = 128;
  static constexpr int kMostTaps = 8;

  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int taps = 0;  // of the causal convolution
  int group = 1;
  int skipped = 0;  // of the first key head's group, which are an earlier rank's

  TENON_PORTABLE constexpr int key_head_of(int value_head) const { return (value_head + skipped) / group; }
  constexpr Range value_heads_of(int key_head) const {
    return (Range{key_head, key_head + 1} * group + -skipped) & Range{0, value_heads};
  }

  // The convolved heads are the queries', the keys' and the values', in that order.
  TENON_PORTABLE constexpr int convolved_heads() const { return 2 * key_heads + value_heads; }
  TENON_PORTABLE constexpr int size_of_head(int head) const {
    return head < 2 * key_heads ? key_size : value_size;
  }
  TENON_PORTABLE constexpr int column_of_head(int head) const {
    return head < 2 * key_heads ? head * key_size
                                : 2 * key_heads * key_size + (head - 2 * key_heads) * value_size;
  }
  TENON_PORTABLE constexpr int convolved_width() const { return column_of_head(convolved_heads()); }
};

// What a step does with one sequence's recurrent state. A state cannot be wound back, so rows that may be
// taken back are left out of it. It logs their inputs, and the next step replays those that were confirmed.
// A table is where in Step::blocks the blocks of a state are listed.
struct StateUse {
  static constexpr int kMostLogged = 33;
  static constexpr int kMostSaves = 4;
  static constexpr int kZeros = -1;

  struct Save {
    int rows = 0;  // that it takes in, the replayed ones included
    int table = 0;

    bool operator==(const Save&) const = default;
  };

  int source = kZeros;  // a table
  int replayed = 0;
  // In ascending order. The last is the sequence's own state, which logs the other rows; the rest are
  // snapshots.
  Save saves[kMostSaves] = {};
  int save_count = 0;

  TENON_PORTABLE constexpr const Save& own() const { return saves[save_count - 1]; }
  bool operator==(const StateUse&) const = default;
};

}  // namespace tenon
