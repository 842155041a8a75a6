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
    return {{scope / "q_proj", query_width, queries},
            {scope / "k_proj", kv_width, kv},
            {scope / "v_proj", kv_width, kv}};
  }
  const Scope fused = scope / *config.fused_qkv;
  const int width = query_width + 2 * kv_width;
  if (config.fused_by_group && !kv_heads.empty()) return grouped_slices(fused, config, width, kv_heads);
  return {
      {fused, width, queries}, {fused, width, kv + query_width}, {fused, width, kv + query_width + kv_width}};
}

}  // namespace

Tensor rope_angles(const Scope& scope, const RopeConfig& config) {
  const Rope& rope = scope.recording().long_rope && config.long_rope ? *config.long_rope : config.rope;
  const Tensor out = scope.builder().tensor(Rows::kTokens, 2 * static_cast<int>(rope.frequencies.size()));
  scope.builder().record_in_every_stage(op::RopeAngles{rope, out.id});
  return out;
}

Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles) {
  Builder& builder = scope.builder();
  const Range kv_heads = deal_heads(scope, config.kv_heads, config.head_size);
  const Range own_queries = kv_heads * (config.query_heads / config.kv_heads);
  const int query_heads = own_queries.size();
  const CacheId cache = builder.cache({CacheGroup::kSelf, kv_heads.size(), config.head_size});
  const Tensor qkv = local_linear(qkv_slices(scope, config, kv_heads), x, config.qkv_style);
  const Tensor part = builder.tensor(x.rows, query_heads * config.head_size);

  if (query_heads > 0) {
    op::CacheWrite write{
        .qkv = qkv.id,
        .cache = cache,
        .query_heads = query_heads,
        .query_scale = config.scale.value_or(1 / std::sqrt(static_cast<float>(config.head_size))),
        .angles = angles.id};
    if (config.head_norm_epsilon) {
      write.query_gain = replicated_vector(scope / "q_norm" / "weight", config.head_size);
      write.key_gain = replicated_vector(scope / "k_norm" / "weight", config.head_size);
      write.epsilon = *config.head_norm_epsilon;
    }
    builder.record(write);
    builder.record(
        op::Attention{qkv.id, cache, query_heads, config.window, config.sparse, own_queries.begin, part.id});
  }
  return {scope / config.output, gather(scope, part, config.query_heads * config.head_size),
          config.output_style};
}

}  // namespace tenon
