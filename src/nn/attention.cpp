#include "nn/attention.h"

#include <cmath>

#include "nn/norm.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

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
  return {
      {fused, width, queries}, {fused, width, kv + query_width}, {fused, width, kv + query_width + kv_width}};
}

}  // namespace

Tensor rope_angles(const Scope& scope, const Rope& rope) {
  const Tensor out = scope.builder().tensor(Rows::kTokens, 2 * static_cast<int>(rope.frequencies.size()));
  scope.builder().record(op::RopeAngles{rope.frequencies, rope.magnitude, out.id});
  return out;
}

Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles) {
  Builder& builder = scope.builder();
  const Range kv_heads = deal_heads(scope, config.kv_heads, config.head_size);
  const int query_heads = kv_heads.size() * (config.query_heads / config.kv_heads);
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
    builder.record(op::Attention{qkv.id, cache, query_heads, config.window, part.id});
  }
  return {scope / config.output, gather(scope, part, config.query_heads * config.head_size),
          config.output_style};
}

}  // namespace tenon
