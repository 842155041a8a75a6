#include "nn/attention.h"

#include <cmath>

#include "base/error.h"
#include "nn/norm.h"
#include "nn/rows.h"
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

// The queries, or with `part` 1 the gates, of a layer that has both.
std::vector<LinearSlice> gated_query_slices(const Scope& scope, const AttentionConfig& config, Range heads,
                                            int part) {
  std::vector<LinearSlice> slices;
  for (int head = heads.begin; head < heads.end; ++head) {
    slices.push_back({scope / "q_proj", 2 * config.query_heads * config.head_size,
                      (Range{part, part + 1} + 2 * head) * config.head_size});
  }
  return slices;
}

std::vector<LinearSlice> qkv_slices(const Scope& scope, const AttentionConfig& config, Range kv_heads) {
  const int query_width = config.query_heads * config.head_size;
  const int kv_width = config.kv_heads * config.head_size;
  const Range kv = kv_heads * config.head_size;
  const Range queries = kv * (config.query_heads / config.kv_heads);
  if (!config.fused_qkv) {
    const auto [query, key, value] = config.qkv_names;
    return {{scope / query, query_width, queries},
            {.scope = scope / key, .outputs = kv_width, .channels = kv, .lacks_bias = config.keys_lack_bias},
            {scope / value, kv_width, kv}};
  }
  const Scope fused = scope / *config.fused_qkv;
  const int width = query_width + 2 * kv_width;
  if (config.fused_by_group && !kv_heads.empty()) return grouped_slices(fused, config, width, kv_heads);
  return {
      {fused, width, queries}, {fused, width, kv + query_width}, {fused, width, kv + query_width + kv_width}};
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

OwnHeads::OwnHeads(const Scope& scope, const AttentionConfig& config, CacheKind kind)
    : scope_(scope),
      config_(config),
      kv_heads_(deal_heads(scope, {kind, config.kv_heads, config.head_size, config.cache_group})),
      cache_(scope.builder().cache({kind, kv_heads_.size(), config.head_size, config.cache_group})) {}

OwnHeads OwnHeads::lent_to(const Scope& scope) const {
  OwnHeads lent = *this;
  lent.scope_ = scope;
  return lent;
}

std::vector<LinearSlice> OwnHeads::slices() const {
  std::vector<LinearSlice> slices = qkv_slices(scope_, config_, kv_heads_);
  if (config_.values_are_keys) slices.pop_back();
  if (config_.gates_results) {
    const std::vector<LinearSlice> queries = gated_query_slices(scope_, config_, query_heads(), 0);
    slices.insert(slices.erase(slices.begin()), queries.begin(), queries.end());
  }
  return slices;
}

op::CacheWrite OwnHeads::preparation(Tensor rows, bool queries, bool keys, Tensor angles) const {
  return {.qkv = rows.id,
          .cache = cache_,
          .query_heads = queries ? query_heads().size() : 0,
          .kv_heads = keys ? kv_heads_.size() : 0,
          .values_are_keys = config_.values_are_keys,
          .query_scale = config_.scale.value_or(1 / std::sqrt(static_cast<float>(config_.head_size))),
          .angles = angles.id,
          .value_gain = keys && config_.norms_values ? constant_vector(scope_, config_.head_size, 1) : kNone,
          .epsilon = config_.head_norm_epsilon.value_or(0)};
}

void OwnHeads::prepare(Tensor rows, bool queries, bool keys, Tensor angles) const {
  if (kv_heads_.empty()) return;
  const auto gain_of = [&](const char* norm) {
    return replicated_vector(scope_ / norm / "weight", config_.head_size, config_.head_norm_offset);
  };
  op::CacheWrite write = preparation(rows, queries, keys, angles);
  if (config_.head_norm_epsilon && queries) write.query_gain = gain_of("q_norm");
  if (config_.head_norm_epsilon && keys) write.key_gain = gain_of("k_norm");
  scope_.builder().record(write);
}

Tensor OwnHeads::attend(Tensor queries, Tensor x) const {
  Builder& builder = scope_.builder();
  const Range heads = query_heads();
  Tensor part = builder.tensor(queries.rows, heads.size() * config_.head_size);
  if (!heads.empty()) {
    const WeightSlice sinks{{(scope_ / "sinks").name(), {config_.query_heads}}, heads};
    builder.record(op::Attention{
        queries.id, cache_, heads.size(), config_.window, config_.sparse, heads.begin, part.id,
        config_.bidirectional, config_.soft_cap,
        config_.sinks ? builder.weight({.kind = Weight::Kind::kVector, .slices = {sinks}}) : kNone,
        config_.first_position, config_.lookahead});
    if (config_.gates_results)
      part = times_sigmoid(scope_, part,
                           local_linear(gated_query_slices(scope_, config_, heads, 1), x, config_.qkv_style));
  }
  return gather(scope_, part, config_.query_heads * config_.head_size);
}

Projection OwnHeads::attend_to_own_rows(Tensor x, Tensor angles) const {
  const Tensor qkv = local_linear(slices(), x, config_.qkv_style);
  prepare(qkv, true, true, angles);
  return {scope_ / config_.output, attend(qkv, x), config_.output_style};
}

Tensor OwnHeads::queries_of(Tensor x, Tensor angles) const {
  const Tensor queries = local_linear({slices().front()}, x, config_.qkv_style);
  prepare(queries, true, false, angles);
  return queries;
}

Projection OwnHeads::attend_to_cache(Tensor queries) const {
  return {scope_ / config_.output, attend(queries), config_.output_style};
}

Tensor rope_angles(const Scope& scope, const RopeConfig& config) {
  const Rope& long_rope = config.long_rope ? *config.long_rope : config.rope;
  std::vector<float> frequencies = config.rope.frequencies;
  frequencies.insert(frequencies.end(), long_rope.frequencies.begin(), long_rope.frequencies.end());
  const Tensor out =
      scope.builder().tensor(Rows::kTokens, static_cast<int>(frequencies.size()), Element::kFloat);
  scope.builder().record_in_every_stage(
      op::RopeAngles{.frequencies = frequencies,
                     .magnitudes = {config.rope.magnitude, long_rope.magnitude},
                     .out = out.id,
                     .sections = config.rope.sections});
  return out;
}

Tensor listed_rope_angles(const Scope& scope, const Rope& rope, ListId positions, int axes) {
  const Tensor out =
      scope.builder().tensor(Rows::kHidden, 2 * static_cast<int>(rope.frequencies.size()), Element::kFloat);
  scope.builder().record(op::RopeAngles{rope.frequencies, {rope.magnitude}, out.id, positions, axes});
  return out;
}

Projection self_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles) {
  return OwnHeads(scope, config, CacheKind::kSelf).attend_to_own_rows(x, angles);
}

Projection encoder_attention(const Scope& scope, Tensor x, const AttentionConfig& config, Tensor angles) {
  return OwnHeads(scope, config, CacheKind::kEncoder).attend_to_own_rows(x, angles);
}

Projection cross_attention(const Scope& scope, Tensor x, const AttentionConfig& config, int feature_width,
                           std::span<const int> probed) {
  const OwnHeads heads(scope, config, CacheKind::kCross);
  const std::vector<LinearSlice> slices = heads.slices();
  const Tensor features = features_to_fill(scope, feature_width);
  const Tensor keys_and_values = local_linear({slices[1], slices[2]}, features, config.qkv_style);
  heads.prepare(keys_and_values, false, true);
  const Tensor queries = heads.queries_of(x);
  for (int index = 0; index < std::ssize(probed); ++index) {
    if (!heads.kv_heads().contains(probed[index])) continue;
    TENON_ASSERT(config.query_heads == config.kv_heads);
    const Range own = Range{0, 1} + (probed[index] - heads.kv_heads().begin);
    scope.builder().probe(index, queries, keys_and_values, own * config.head_size);
  }
  return heads.attend_to_cache(queries);
}

}  // namespace tenon
