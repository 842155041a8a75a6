#pragma once

#include <cstdint>
#include <stop_token>
#include <vector>
#include "base/range.h"
#include "models/alignment.h"

namespace tenon {

// What the alignment heads hold of one window; see Probe.
struct WindowAttention {
  std::vector<float> keys;
  std::vector<float> queries;
  Range rows;        // the queries that are to be timed, which are the last
  int sounding = 0;  // how many keys come before the sound ends
};

// For each of those rows, the key at which the heads begin to follow it. Each head's weights are standardised
// over the rows and median-filtered along the sound, and dynamic time warping finds the best path through
// their sum. It takes milliseconds for each head, and gives nothing once it is told to stop.
std::vector<int> align_rows(const Alignment& alignment, const WindowAttention& window,
                            const std::stop_token& stop);

// The most that those two hold, with up to `queries` of them.
uint64_t alignment_bytes(const Alignment& alignment, int queries, int sounding);

}  // namespace tenon
