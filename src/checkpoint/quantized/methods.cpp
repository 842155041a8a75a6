#include "checkpoint/quantized/methods.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

namespace tenon {
namespace {

using Code = WeightFormat::Code;
using Kind = LayerName::Kind;
using Layout = Packing::Layout;
using Rules = std::vector<LayerRule>;

constexpr int kLargestBlock = 1 << 24;

// The key's value, in lower case. If it is absent, the first choice.
std::string one_of(const Config& config, const std::string& key, const std::vector<std::string>& choices) {
  std::string value = config.text(key, choices.front());
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (std::ranges::count(choices, value) == 0) {
    config.reject(key, fmt::format("Tenon reads only {}", fmt::join(choices, ", ")));
  }
  return value;
}

void refuse_if_set(const Config& config, const std::string& key, std::string_view what) {
  if (!config.has(key)) return;
  const Json& value = config.json().at(key);
  if (value.is_boolean() ? value.get<bool>() : !value.empty()) {
    config.reject(key, fmt::format("Tenon does not support {}", what));
  }
}

std::vector<std::string> keys_of(const Config& config) {
  std::vector<std::string> keys;
  for (const auto& item : config.json().items()) keys.push_back(item.key());
  return keys;
}

Code integer_code(const Config& config, const std::string& key, std::optional<int> fallback = {}) {
  const int bits = config.count(key, fallback);
  if (bits != 4 && bits != 8) config.reject(key, "Tenon reads only integers of 4 or 8 bits");
  return bits == 4 ? Code::kInt4 : Code::kInt8;
}

int group_size(const Config& config, const std::string& key, std::optional<int> fallback = {}) {
  if (config.number(key, 0) == -1) return Packing::kWholeChannel;
  const int group = config.count(key, fallback);
  if (group % kQuantBlock != 0)
    config.reject(key, fmt::format("it must be -1 or a multiple of {}", kQuantBlock));
  return group;
}

void read_block(const Config& config, const std::string& key, Packing& packing) {
  const std::vector<int> sides = config.indices(key, kLargestBlock);
  if (sides.size() != 2 || sides[0] == 0 || sides[1] == 0 || sides[1] % kQuantBlock != 0) {
    config.reject(key,
                  fmt::format("it must be [outputs, inputs], with a multiple of {} inputs", kQuantBlock));
  }
  packing.block_channels = sides[0];
  packing.group = sides[1];
}

// transformers also takes these entries as regular expressions.
void leave_out(const Config& config, const std::string& key,
               const std::function<LayerTest(const std::string&)>& test, Rules& rules) {
  for (const std::string& entry : config.texts(key)) {
    const bool is_pattern = entry.find_first_of("*\\[(|+$") != entry.npos;
    rules.push_back({is_pattern ? name_matches(fmt::format(R"((?:{})(?:(?<=\.)|\.|$))", entry), config, key)
                                : test(entry)});
  }
}

// AWQ's and GPTQ's tools go through the language model's blocks, and perhaps its head.
void leave_all_but_blocks(const Config& config, Rules& rules) {
  rules.push_back({of_kind({Kind::kEmbedding, Kind::kTower})});
  if (!config.flag("lm_head", false)) rules.push_back({of_kind({Kind::kHead})});
}

Rules awq_rules(const Config& config) {
  for (const char* key : {"version", "format", "checkpoint_format"}) one_of(config, key, {"gemm"});
  if (config.text("backend", "") == "llm-awq")
    config.reject("backend", "Tenon reads only AutoAWQ's gemm layout");
  const std::string bits = config.has("w_bit") ? "w_bit" : "bits";
  if (config.count(bits, 4) != 4) config.reject(bits, "Tenon reads AWQ only with 4 bits");

  Rules rules;
  leave_all_but_blocks(config, rules);
  leave_out(config, "modules_to_not_convert", name_contains, rules);
  rules.push_back(
      {of_kind({Kind::kLinear, Kind::kTransposed, Kind::kHead}),
       {.layout = Layout::kAwq,
        .code = Code::kInt4,
        .group = group_size(config, config.has("q_group_size") ? "q_group_size" : "group_size", 128),
        .has_zeros = config.flag("zero_point", true)}});
  return rules;
}

Packing gptq_packing(const Config& config, Packing base, std::optional<int> bits) {
  base.code = integer_code(config, "bits", bits);
  base.group = group_size(config, "group_size", base.group);
  base.has_zeros = !config.flag("sym", !base.has_zeros);
  base.reordered = config.flag("desc_act", base.reordered) && !config.flag("static_groups", false);
  return base;
}

// The list may hold names, or lists of them.
LayerTest is_unlisted(const Config& config, const std::string& key) {
  std::vector<LayerTest> listed{of_kind({Kind::kHead})};
  for (const Json& step : config.json().at(key)) {
    for (const Json& name : step) {
      if (!name.is_string()) config.reject(key, "it must list names of layers");
      listed.push_back(name_has_path(name.get<std::string>()));
    }
  }
  return [listed](const LayerName& layer) {
    return std::ranges::none_of(listed, [&](const LayerTest& test) { return test(layer); });
  };
}

Rules gptq_rules(const Config& config) {
  const std::string version =
      one_of(config, config.has("checkpoint_format") ? "checkpoint_format" : "format", {"gptq", "gptq_v2"});
  one_of(config, "pack_dtype", {"int32"});
  refuse_if_set(config, "is_marlin_format", "Marlin's layout");
  refuse_if_set(config, "adapter", "adapters");
  refuse_if_set(config, "rotation", "rotated weights");
  const Packing usual = gptq_packing(
      config,
      {.layout = Layout::kGptq, .group = 128, .has_zeros = true, .zero_offset = version == "gptq" ? 1 : 0},
      std::nullopt);

  Rules rules;
  leave_all_but_blocks(config, rules);
  if (const std::string key = "modules_in_block_to_quantize"; config.has(key)) {
    rules.push_back({is_unlisted(config, key)});
  }
  const Config dynamic = config.part("dynamic");
  for (const std::string& key : keys_of(dynamic)) {
    const bool excludes = key.starts_with("-:");
    rules.push_back({name_matches(key.substr(excludes || key.starts_with("+:") ? 2 : 0), config, "dynamic"),
                     excludes ? Packing{} : gptq_packing(dynamic.part(key), usual, usual.bits())});
  }
  rules.push_back({of_kind({Kind::kLinear, Kind::kTransposed, Kind::kHead}), usual});
  return rules;
}

Rules fp8_rules(const Config& config) {
  one_of(config, "fmt", {"e4m3"});
  one_of(config, "activation_scheme", {"dynamic", "static"});
  Packing packing{.layout = Layout::kByteRows, .code = Code::kFp8};
  if (config.has("weight_block_size")) read_block(config, "weight_block_size", packing);

  Rules rules;
  for (const char* key : {"ignored_layers", "modules_to_not_convert"})
    leave_out(config, key, name_has_path, rules);
  rules.push_back({of_kind({Kind::kLinear, Kind::kTower}), packing});
  return rules;
}

Rules mxfp4_rules(const Config& config) {
  Rules rules;
  leave_out(config, "modules_to_not_convert", name_has_path, rules);
  rules.push_back({name_has_path("experts"), {.layout = Layout::kFp4Blocks, .code = Code::kMxFp4}});
  return rules;
}

Packing modelopt_packing(const Config& config) {
  refuse_if_set(config, "pre_quant_scale", "scaled inputs");
  if (one_of(config, "quant_algo", {"nvfp4", "w4a16_nvfp4", "fp8", "fp8_per_channel_per_token"})
          .starts_with("fp8")) {
    return {.layout = Layout::kByteRows, .code = Code::kFp8};
  }
  if (config.count("group_size", 16) != 16) config.reject("group_size", "NVFP4 has groups of 16");
  return {.layout = Layout::kFp4ModelOpt, .code = Code::kNvFp4};
}

Rules modelopt_rules(const Config& given) {
  const Config config = given.object("quantization").value_or(given);
  if (!config.has("quant_algo")) config.reject("quant_algo", "it must say how the weights are stored");
  Rules rules{{of_kind({Kind::kEmbedding})}};
  for (const char* key : {"exclude_modules", "ignore"}) {
    for (const std::string& entry : config.texts(key)) {
      rules.push_back({entry.find_first_of("*?[") != entry.npos ? name_fits(entry) : name_has_path(entry)});
    }
  }
  if (config.text("quant_algo") != "MIXED_PRECISION") {
    rules.push_back({of_kind({Kind::kLinear, Kind::kTower, Kind::kHead}), modelopt_packing(config)});
    return rules;
  }
  // It may list every layer of every expert, so each format has one rule for all of its layers.
  std::map<Code, std::pair<Packing, std::set<std::string>>> by_format;
  const Config layers = config.part("quantized_layers");
  for (const auto& [name, settings] : layers.json().items()) {
    const Packing packing = modelopt_packing(Config::parse(settings.dump()));
    by_format[packing.code].first = packing;
    by_format[packing.code].second.insert(name);
  }
  for (auto& [packing, names] : std::views::values(by_format))
    rules.push_back({lies_in(std::move(names)), packing});
  return rules;
}

std::string compressed_format(const Config& config, const Config& scheme) {
  const Config& holder = scheme.has("format") ? scheme : config;
  if (!holder.has("format")) holder.reject("format", "it must say how the weights are stored");
  return one_of(holder, "format",
                {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                 "nvfp4-pack-quantized", "mxfp4-pack-quantized"});
}

bool has_activation_order(const Config& weights) {
  if (weights.has("actorder") && weights.json().at("actorder").is_boolean())
    return weights.flag("actorder", false);
  // With the first two, the order is undone before the weights are saved.
  const std::string order = one_of(weights, "actorder", {"weight", "static", "group", "dynamic"});
  return order == "group" || order == "dynamic";
}

Packing compressed_packing(const Config& config, const Config& scheme) {
  if (!scheme.has("weights")) return {};
  const std::string format = compressed_format(config, scheme);
  const Config weights = scheme.part("weights");
  if (format.find("fp4") != format.npos) {
    const int group = format.starts_with("nv") ? 16 : 32;
    if (weights.count("num_bits", 4) != 4) weights.reject("num_bits", fmt::format("{} has 4 bits", format));
    if (weights.count("group_size", group) != group)
      weights.reject("group_size", fmt::format("{} has groups of {}", format, group));
    if (has_activation_order(weights))
      weights.reject("actorder", "Tenon reads 4-bit floats only in their own order");
    return {.layout = Layout::kFp4Packed, .code = group == 16 ? Code::kNvFp4 : Code::kMxFp4};
  }
  const bool is_packed = format == "pack-quantized";
  Packing packing{.layout = is_packed ? Layout::kPackedRows : Layout::kByteRows,
                  .code = integer_code(weights, "num_bits", 8),
                  .has_zeros = !weights.flag("symmetric", true),
                  .reordered = has_activation_order(weights)};
  if (!is_packed && packing.bits() != 8)
    weights.reject("num_bits", "Tenon reads 4 bits only as pack-quantized");
  if (one_of(weights, "type", {"int", "float"}) == "float") {
    if (is_packed || packing.has_zeros || packing.reordered) {
      weights.reject("type", "Tenon reads floats only with 8 bits, and no zero points or activation order");
    }
    packing.code = Code::kFp8;
  }
  if (const Config inputs = scheme.part("input_activations"); inputs.count("num_bits", 8) < 8) {
    inputs.reject("num_bits", "Tenon's activations have at least 8 bits");
  }
  const std::string strategy = one_of(weights, "strategy", {"tensor", "channel", "group", "block"});
  if (strategy == "block") {
    read_block(weights, "block_structure", packing);
  } else if (strategy == "group" || weights.has("group_size")) {
    packing.group = group_size(weights, "group_size");
  }
  return packing;
}

// Where several targets match a layer, a name comes before a pattern, and that before a class.
enum class Precedence : uint8_t { kName, kPattern, kClass };

std::pair<Precedence, LayerTest> target_of(const std::string& target, const Config& config,
                                           const std::string& key) {
  if (target == "Linear") return {Precedence::kClass, of_kind({Kind::kLinear, Kind::kTower, Kind::kHead})};
  if (target == "Embedding") return {Precedence::kClass, of_kind({Kind::kEmbedding})};
  if (target.starts_with("re:")) return {Precedence::kPattern, name_matches(target.substr(3), config, key)};
  return {Precedence::kName, named(target)};
}

Rules compressed_tensors_rules(const Config& config) {
  refuse_if_set(config, "transform_config", "transforms");
  one_of(config.part("sparsity_config"), "format", {"dense"});

  std::map<std::pair<Precedence, std::string>, LayerRule> targets;
  const Config groups = config.part("config_groups");
  for (const std::string& name : keys_of(groups)) {
    const Config scheme = groups.part(name);
    const Packing packing = compressed_packing(config, scheme);
    for (const std::string& target : scheme.texts("targets")) {
      auto [precedence, test] = target_of(target, scheme, "targets");
      targets[{precedence, target}] = {std::move(test), packing};
    }
  }

  Rules rules{{of_kind({Kind::kTransposed})}};
  for (const std::string& entry : config.texts("ignore"))
    rules.push_back({target_of(entry, config, "ignore").second});
  for (const auto& [place, rule] : targets) rules.push_back(rule);
  return rules;
}

}  // namespace

QuantizationMethod read_quantization_method(const Config& config) {
  if (!config.has("quant_method")) config.reject("quant_method", "it must name the method");
  const std::string name = one_of(
      config, "quant_method",
      {"awq", "gptq", "compressed-tensors", "fp8", "mxfp4", "modelopt", "modelopt_fp4", "modelopt_mixed"});
  if (name == "awq") return {Quantization::kAwq, awq_rules(config)};
  if (name == "gptq") return {Quantization::kGptq, gptq_rules(config)};
  if (name == "mxfp4") return {Quantization::kMxFp4, mxfp4_rules(config)};
  if (name.starts_with("modelopt")) return {Quantization::kModelOpt, modelopt_rules(config)};
  if (name == "fp8") return {Quantization::kFp8, fp8_rules(config)};
  return {Quantization::kCompressedTensors, compressed_tensors_rules(config)};
}

}  // namespace tenon
