#pragma once

#include "checkpoint/config.h"
#include "nn/attention.h"

namespace tenon {

struct RopeConfig {
  Rope rope;
  int max_length = 0;  // the longest sequence, once scaling has stretched it
};

// Reads transformers 4's rope_theta and rope_scaling, or transformers 5's rope_parameters.
RopeConfig read_rope(const Config& config, int head_size, int max_positions);

}  // namespace tenon
