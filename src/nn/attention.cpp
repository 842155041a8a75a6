#include "nn/attention.h"

#include <cmath>

#include "nn/norm.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

std::vector<LinearSlice> grouped_slices(const Scope& fused, const AttentionConfig& config, int width,
                                        Range kv_heads) {
  const int group = config.query_heads / config.kv_heads;
  std::vector<LinearSlice> slices;
  for (const Range part : {Range{0, group}, Range{group, group + 1}, Range{group + 1, group + 2}}) {
    for (int head = kv_heads.begin; head < kv_heads.end; ++head) {
      slices.push_back({fused, width, (part + head * (group + 2)) * config.head_size});
    }
  }
  return slices;
}

std::vector<LinearSlice> qkv_slices(const Scope& scope, const AttentionConfig& config, Range kv_heads) {
  const int query_width = config.query_heads * config.head_size;
  const int kv_width = config.kv_heads * config.head_size;
  const Range kv = kv_heads * config.head_size;
  const Range queries = kv * (config.query_heads / config.kv_heads);
  if (!config.fused_qkv) {
    return {
        {scope / "q_proj", query_width, queries},
        {.scope = scope / "k_proj", .outputs = kv_width, .channels = kv, .lacks_bias = config.keys_lack_bias},
        {scope / "v_proj", kv_width, kv}};
  }
  const Scope fused = scope / *config.fused_qkv;
  const int width = query_width + 2 * kv_width;
  if (config.fused_by_group && !kv_heads.empty()) return grouped_slices(fused, config, width, kv_heads);
  return {
      {fused, width, queries}, {fused, width, kv + query_width}, {fused, width, kv + query_width + kv_width}};
}

// This rank's heads of one attention layer.
class OwnHeads {
 public:
  OwnHeads(const Scope& scope, const AttentionConfig& config, CacheGroup group)
      : scope_(scope),
        config_(config),
        kv_heads_(deal_heads(scope, group, config.kv_heads, config.head_size)),
        queries_(kv_heads_ * (config.query_heads / config.kv_heads)),
        cache_(scope.builder().cache({group, kv_heads_.size(), config.head_size})) {}

  std::vector<LinearSlice> slices() const { return qkv_slices(scope_, config_, kv_heads_); }

  // `rows` holds queries, or keys and values, or all three.
  void prepare(Tensor rows, bool queries, bool keys, Tensor angles = {}) const {
    if (kv_heads_.empty()) return;
    op::CacheWrite write{
        .qkv = rows.id,
        .cache = cache_,
        .query_heads = queries ? queries_.size() : 0,
        .query_scale = config_.scale.value_or(1 / std::sqrt(static_cast<float>(config_.head_size))),
        .angles = angles.id};
    if (config_.head_norm_epsilon) {
      if (queries) write.query_gain = replicated_vector(scope_ / "q_norm" / "weight", config_.head_size);
      if (keys) write.key_gain = replicated_vector(scope_ / "k_norm" / "weight", config_.head_size);
      write.epsilon = *config_.head_norm_epsilon;
    }
    scope_.builder().record(write);
  }

  Projection attend(Tensor queries) const {
    const Tensor part = scope_.builder().tensor(queries.rows, queries_.size() * config_.head_size);
    if (!kv_heads_.empty()) {
      scope_.builder().record(op::Attention{queries.id, cache_, queries_.size(), config_.window,
                                            config_.sparse, queries_.begin, part.id});
    }
    return {scope_ / config_.output, gather(scope_, part, config_.query_heads * config_.head_size),
            config_.output_style};
  }

 private:
  const Scope& scope_;
  const AttentionConfig& config_;
  Range kv_heads_;
  Range queries_;
  CacheId cache_;
};

Projection attend_to_own_rows(const Scope& scope, Tensor x, const AttentionConfig& config, CacheGroup group,
                              Tensor angles) {
  const OwnHeads heads(scope, config, group);
  const Tensor qkv = local_linear(heads.slices(), x, config.qkv_style);
  heads.prepare(qkv, true, true, angles);
  return heads.attend(qkv);
}

Tensor features_to_fill(const Scope& scope, int width) {
  Tensor& features = scope.recording().features;
  if (features.id == kNone) {
    features = scope.builder().tensor(Rows::kFeatures, width);
    scope.builder().record(op::LoadFeatures{features.id});
    scope.builder().read_features();
  }
  return features;
}

}  // namespace

Tensor rope_angles(const Scope& scope, const RopeConfig& config) {
  const Rope& long_rope = config.long_rope ? *config.long_rope : config.rope;
  std::vector<float> frequencies = config.rope.frequencies;
  frequencies.insert(frequencies.end(), long_rope.frequencies.begin(), long_rope.frequencies.end());
  const Tensor out = scope.builder().tensor(Rows::kTokens, static_cast<int>(frequencies.size()));
  scope.builder().record_in_every_stage(
      op::RopeAngles{frequencies, {config.rope.magnitude, long_rope.magnitude}, out.id});
  return out;
}

Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles) {
  return attend_to_own_rows(scope, x, config, CacheGroup::kSelf, angles);
}

Projection encoder_attention(const Scope& scope, Tensor x, const AttentionConfig& config) {
  return attend_to_own_rows(scope, x, config, CacheGroup::kEncoder, {});
}

Projection cross_attention(const Scope& scope, Tensor x, const AttentionConfig& config, int feature_width) {
  const OwnHeads heads(scope, config, CacheGroup::kCross);
  const std::vector<LinearSlice> slices = heads.slices();
  const Tensor features = features_to_fill(scope, feature_width);
  heads.prepare(local_linear({slices[1], slices[2]}, features, config.qkv_style), false, true);
  const Tensor queries = local_linear({slices[0]}, x, config.qkv_style);
  heads.prepare(queries, true, false);
  return heads.attend(queries);
}

}  // namespace tenon
