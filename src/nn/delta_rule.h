#pragma once

#include "nn/linear.h"

namespace tenon {

struct DeltaRuleConfig {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  int taps = 0;
  float norm_epsilon = 0;
  // Whether in_proj_qkvz and in_proj_ba give each key head's parts together. Otherwise there are in_proj_qkv,
  // in_proj_z, in_proj_b and in_proj_a.
  bool fused_by_group = false;
};

// Qwen's Gated DeltaNet. It is split by value head, and a key head whose group is cut is on each of those
// ranks.
Projection gated_delta_net(const Scope& scope, Tensor x, const DeltaRuleConfig& config);

}  // namespace tenon
