#include "nn/delta_rule.h"

#include <array>
#include <utility>
#include <vector>
#include "nn/norm.h"
#include "nn/sharding.h"

namespace tenon {

namespace {

// This rank's heads.
struct Share {
  Range keys;
  Range values;
};

// Its channels of all queries, then all keys, then all values.
std::array<Range, 3> convolved_channels(const DeltaRuleConfig& config, Share own) {
  const int key_width = config.key_heads * config.key_size;
  const Range keys = own.keys * config.key_size;
  return {keys, keys + key_width, own.values * config.value_size + 2 * key_width};
}

int convolved_width(const DeltaRuleConfig& config) {
  return convolved_channels(config, {.values = {0, config.value_heads}}).back().end;
}

// From a layer that has `key_parts` for each key head, and then two runs of a part for each of its value
// heads.
std::vector<LinearSlice> grouped_slices(const Scope& layer, const DeltaRuleConfig& config, Share own,
                                        int key_parts, int value_size) {
  const int group = config.value_heads / config.key_heads;
  const int run = key_parts * config.key_size + 2 * group * value_size;
  const int outputs = config.key_heads * run;
  std::vector<LinearSlice> slices;
  for (int part = 0; part < key_parts; ++part) {
    for (int head = own.keys.begin; head < own.keys.end; ++head)
      slices.push_back({layer, outputs, Range{part, part + 1} * config.key_size + head * run});
  }
  for (const int part : {0, group}) {
    for (int head = own.keys.begin; head < own.keys.end; ++head) {
      const Range members = (own.values + -head * group) & Range{0, group};
      slices.push_back(
          {layer, outputs, (members + part) * value_size + (head * run + key_parts * config.key_size)});
    }
  }
  return slices;
}

std::vector<LinearSlice> input_slices(const Scope& scope, const DeltaRuleConfig& config, Share own) {
  if (config.fused_by_group) return grouped_slices(scope / "in_proj_qkvz", config, own, 2, config.value_size);
  std::vector<LinearSlice> slices;
  for (const Range channels : convolved_channels(config, own))
    slices.push_back({scope / "in_proj_qkv", convolved_width(config), channels});
  slices.push_back(
      {scope / "in_proj_z", config.value_heads * config.value_size, own.values * config.value_size});
  return slices;
}

std::vector<LinearSlice> gate_slices(const Scope& scope, const DeltaRuleConfig& config, Share own) {
  if (config.fused_by_group) return grouped_slices(scope / "in_proj_ba", config, own, 0, 1);
  return {{scope / "in_proj_b", config.value_heads, own.values},
          {scope / "in_proj_a", config.value_heads, own.values}};
}

WeightId convolution_taps(const Scope& scope, const DeltaRuleConfig& config, Share own) {
  const StoredTensor stored{(scope / "conv1d" / "weight").name(), {convolved_width(config), 1, config.taps}};
  Weight taps{.kind = Weight::Kind::kVector};
  for (int tap = 0; tap < config.taps; ++tap) {
    for (const Range channels : convolved_channels(config, own))
      taps.slices.push_back({stored, channels, false, config.taps, tap});
  }
  return scope.builder().weight(std::move(taps));
}

void record_heads(const Scope& scope, Tensor x, const DeltaRuleConfig& config, Range values, Tensor out) {
  Builder& builder = scope.builder();
  const int group = config.value_heads / config.key_heads;
  const Share own{{values.begin / group, ceil_div(values.end, group)}, values};
  const auto of_own_heads = [&](const char* name) {
    return builder.weight(
        {.kind = Weight::Kind::kVector, .slices = {{{(scope / name).name(), {config.value_heads}}, values}}});
  };
  builder.record(op::DeltaRule{
      .in = local_linear(input_slices(scope, config, own), x, {}).id,
      .gates = small_linear(gate_slices(scope, config, own), x, {.element = Element::kFloat}).id,
      .state = builder.state({own.keys.size(), values.size(), config.key_size, config.value_size, config.taps,
                              group, values.begin % group}),
      .convolution = convolution_taps(scope, config, own),
      .log_rates = of_own_heads("A_log"),
      .step_bias = of_own_heads("dt_bias"),
      .gain = replicated_vector(scope / "norm" / "weight", config.value_size),
      .epsilon = config.norm_epsilon,
      .out = out.id});
}

}  // namespace

Projection gated_delta_net(const Scope& scope, Tensor x, const DeltaRuleConfig& config) {
  Builder& builder = scope.builder();
  const Range values = share_of(config.value_heads, builder.ranks(), builder.rank());
  const Tensor part = builder.tensor(x.rows, values.size() * config.value_size);
  if (!values.empty()) record_heads(scope, x, config, values, part);
  return {scope / "out_proj", gather(scope, part, config.value_heads * config.value_size)};
}

}  // namespace tenon
