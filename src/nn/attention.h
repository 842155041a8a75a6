#pragma once

#include <optional>
#include <string>
#include <vector>

#include <array>
#include <span>
#include "nn/linear.h"

namespace tenon {

struct RopeConfig {
  Rope rope;
  // Longrope's second set, for sequences that are longer than Model::short_rope_length.
  std::optional<Rope> long_rope;
};

// The step's rotary angles, which all of its layers share.
Tensor rope_angles(const Scope& scope, const RopeConfig& config);

// The same for an encoder's hidden rows, whose positions along some axes are in a list; see op::RopeAngles.
Tensor listed_rope_angles(const Scope& scope, const Rope& rope, ListId positions, int axes);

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
  // the layers that `qkv_names` names.
  std::optional<std::string> fused_qkv;
  // Whether that layer instead gives each KV head's queries, key and value together.
  bool fused_by_group = false;
  std::string output = "o_proj";
  LinearStyle qkv_style;
  LinearStyle output_style;
  bool keys_lack_bias = false;

  int cache_group = 0;
  float head_norm_offset = 0;    // added to the gains of q_norm and k_norm
  bool norms_values = false;     // with the same epsilon, and no gain
  bool values_are_keys = false;  // there is no v_proj; see op::CacheWrite
  // See op::Attention.
  bool bidirectional = false;
  float soft_cap = 0;
  bool sinks = false;
  // Whether q_proj gives each head's query and then a gate, whose sigmoid multiplies the head's result.
  bool gates_results = false;
  int first_position = 0;
  int lookahead = 0;
  std::array<const char*, 3> qkv_names{"q_proj", "k_proj", "v_proj"};
};

// This rank's heads of one attention layer, and their cache.
class OwnHeads {
 public:
  OwnHeads(const Scope& scope, const AttentionConfig& config, CacheKind kind);

  Range kv_heads() const { return kv_heads_; }
  Range query_heads() const { return kv_heads_ * (config_.query_heads / config_.kv_heads); }

  // The same heads and cache, for a later layer of the same stage.
  OwnHeads lent_to(const Scope& scope) const;

  // The queries', the keys' and the values', unless they are fused by group.
  std::vector<LinearSlice> slices() const;
  // For `rows` that hold queries, or keys and values, or all three.
  op::CacheWrite preparation(Tensor rows, bool queries, bool keys, Tensor angles) const;
  void prepare(Tensor rows, bool queries, bool keys, Tensor angles = {}) const;
  // Gives every rank all of the heads' results. Gates, if they have them, are made from `x`.
  Tensor attend(Tensor queries, Tensor x = {}) const;

  // All of a layer.
  Projection attend_to_own_rows(Tensor x, Tensor angles) const;
  // The same in two parts, for one that only reads what another has cached.
  Tensor queries_of(Tensor x, Tensor angles = {}) const;
  Projection attend_to_cache(Tensor queries) const;

 private:
  Scope scope_;
  AttentionConfig config_;
  Range kv_heads_;
  CacheId cache_;
};

// Causal self-attention over the paged cache. Without `angles` nothing is rotated.
Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles = {});

// An encoder's self-attention, which sees what the pass's masks say and caches nothing.
Projection encoder_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles = {});

// Attention over the pages of the cross cache, for the rows with media. It first fills the step's page, if
// there is one, from features of `feature_width`. `probed` has this layer's head for each of the model's
// ProbedHeads, or kNone.
Projection cross_attention(const Scope& scope, Tensor x, const AttentionConfig& config, int feature_width,
                           std::span<const int> probed = {});

}  // namespace tenon
