#pragma once

#include "checkpoint/config.h"
#include "nn/attention.h"

namespace tenon {

struct RopeSettings {
  RopeConfig config;
  int max_length = 0;                    // the longest sequence, once scaling has stretched it
  std::optional<int> short_rope_length;  // see Model
};

// How architectures differ in what they write about rope.
struct RopeDialect {
  std::string base_key = "rope_theta";
  double default_base = 10000;
  bool partial = false;                           // partial_rotary_factor applies
  bool yarn_is_longrope = false;                  // as in Phi-3's first releases
  std::optional<double> default_short_magnitude;  // longrope's; the long one's if empty
  double default_share = 1;                       // partial_rotary_factor
  std::string default_parameters;  // as JSON, if the file has neither rope_parameters nor rope_scaling
  // If set, rope_parameters has an entry for each type of layer. Only full_attention takes the older keys.
  std::string layer_type;
  RopeSections sections;  // of an architecture with M-RoPE, unless the file has mrope_section
};

std::vector<float> plain_frequencies(double base, int head_size);

// Reads transformers 4's rope_theta and rope_scaling, or transformers 5's rope_parameters.
RopeSettings read_rope(const Config& config, int head_size, int max_positions,
                       const RopeDialect& dialect = {});

}  // namespace tenon
