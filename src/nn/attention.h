#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/linear.h"

namespace tenon {

struct RopeConfig {
  Rope rope;
  // Longrope's second set, for sequences that are longer than Model::short_rope_length.
  std::optional<Rope> long_rope;
};

// The step's rotary angles, which all of its layers share.
Tensor rope_angles(const Scope& scope, const RopeConfig& config);

struct AttentionConfig {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int window = 0;  // how many positions a query sees; 0 for all
  Blocksparse sparse;
  std::optional<float> scale;  // of the scores; 1 / sqrt(head_size) if empty
  // If set, q_norm and k_norm apply an RMSNorm to each head.
  std::optional<float> head_norm_epsilon;

  // If set, the one layer that gives all queries, then all keys, then all values. Otherwise they come from
  // q_proj, k_proj and v_proj.
  std::optional<std::string> fused_qkv;
  // Whether that layer instead gives each KV head's queries, key and value together.
  bool fused_by_group = false;
  std::string output = "o_proj";
  LinearStyle qkv_style;
  LinearStyle output_style;
  bool keys_lack_bias = false;
};

// Causal self-attention over the paged cache. Without `angles` nothing is rotated.
Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles = {});

// An encoder's self-attention, which sees what the pass's masks say and caches nothing.
Projection encoder_attention(const Scope& scope, Tensor x, const AttentionConfig& config);

// Attention over the pages of the cross cache, for the rows with media. It first fills the step's page, if
// there is one, from features of `feature_width`.
Projection cross_attention(const Scope& scope, Tensor x, const AttentionConfig& config, int feature_width);

}  // namespace tenon
