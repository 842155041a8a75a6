#pragma once

#include <cstddef>
#include <cstdint>
#include "base/portable.h"

namespace tenon {

// An adapter adds up . (down . input) to a layer's sums, where `down` and `up` are LoRA's A and scaled B.
// Each is a product in the model's dtype, and the result joins the sum before the bias. `down` has too few
// channels to keep a CPU busy, so there its pairs of inputs go to two chains in turn, whose sums are then
// added.

// Ranks are filled with zeros to a multiple of this.
constexpr int kRankGroup = 8;
constexpr int kMostAdapterRank = 512;

// Which of the checkpoint's layers each channel of one product belongs to.
struct AdapterParts {
  static constexpr int kMost = 4;
  static constexpr int kGroup = 8;

  int count = 0;
  bool alternate = false;      // a gate and what it multiplies, in groups of kGroup
  int begins[kMost - 1] = {};  // otherwise, the first channel of each but the first

  TENON_PORTABLE constexpr int of(int channel) const {
    if (alternate) return channel / kGroup % 2;
    int part = 0;
    for (int next = 1; next < kMost; ++next) part += next < count && channel >= begins[next - 1] ? 1 : 0;
    return part;
  }
};

// What a slot holds for one op. A slot begins with one of these for each of the program's ops.
struct AdapterEntry {
  // Offsets in the slot. `down` has `rank` channels for each adapted part, and `up` has the op's channels.
  // For a table, `down` has a channel of `rank` inputs for each of the rank's entries.
  int64_t down = 0;
  int64_t up = 0;
  int rank = 0;        // the greatest of its parts'; 0 if the adapter leaves the op alone
  unsigned parts = 0;  // a bit for each that is adapted

  TENON_PORTABLE constexpr bool has(int part) const { return (parts >> part & 1U) != 0; }

  // The channels of `down` that come before a part's.
  TENON_PORTABLE constexpr int channels_before(int part = AdapterParts::kMost) const {
    int channels = 0;
    for (int earlier = 0; earlier < part; ++earlier) channels += has(earlier) ? rank : 0;
    return channels;
  }
};

}  // namespace tenon
