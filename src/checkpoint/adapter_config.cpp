#include "checkpoint/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include "base/error.h"

namespace tenon {

namespace {

constexpr size_t kMostPatterns = 4096;

constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kRefused{{
    {"use_dora", "DoRA"},
    {"modules_to_save", "modules that were trained whole"},
    {"target_parameters", "adapters on experts or other bare parameters"},
    {"lora_bias", "trained biases"},
    {"trainable_token_indices", "trained tokens"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"use_qalora", "QALoRA"},
    {"layer_replication", "replicated layers"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "Arrow routing"},
    {"kasa_config", "KaSA"},
}};

// peft's variants are named use_* or *_config. These are honoured, or concern only training.
constexpr std::array<std::string_view, 9> kHarmless{"use_rslora",    "eva_config",      "loftq_config",
                                                    "corda_config",  "astra_config",    "lora_ga_config",
                                                    "velora_config", "megatron_config", "runtime_config"};

// The others change the base model's weights.
constexpr std::array<std::string_view, 5> kPlainInitializations{"gaussian", "eva", "orthogonal", "mica",
                                                                "nora"};

bool is_set(const Json& value) { return value.is_boolean() ? value.get<bool>() : !value.empty(); }

void refuse_variants(const Config& config) {
  constexpr std::string_view kWayOut = "merge the adapter into its base with peft, and serve the result";
  if (config.text("peft_type", "LORA") != "LORA") config.reject("peft_type", "Tenon runs only LORA adapters");
  if (config.text("bias", "none") != "none")
    config.reject("bias", fmt::format("Tenon does not run trained biases; {}", kWayOut));
  for (const auto& [key, value] : config.json().items()) {
    if (!is_set(value)) continue;
    const auto* known = std::ranges::find(kRefused, key, &decltype(kRefused)::value_type::first);
    const bool is_variant =
        (key.starts_with("use_") || key.ends_with("_config")) && std::ranges::count(kHarmless, key) == 0;
    if (known != kRefused.end() || is_variant) {
      config.reject(key,
                    fmt::format("Tenon does not run {}; {}",
                                known != kRefused.end() ? known->second : "this variant of LoRA", kWayOut));
    }
    if (key == "init_lora_weights" && !value.is_boolean() &&
        std::ranges::count(kPlainInitializations, config.text(key)) == 0) {
      config.reject(key,
                    "that changes the base model's weights; save the adapter with peft's "
                    "path_initial_model_for_weight_conversion, or merge it into its base");
    }
  }
}

LayerName name_of(const std::string& module) { return {.spellings = {module}}; }

// The first of the name's parts that is a number, or -1.
int layer_index(const std::string& module) {
  constexpr size_t kMostDigits = 8;
  for (size_t dot = module.find('.'); dot != module.npos; dot = module.find('.', dot + 1)) {
    const size_t end = module.find_first_not_of("0123456789", dot + 1);
    if (end > dot + 1 && end <= dot + kMostDigits && module[end] == '.')
      return std::stoi(module.substr(dot + 1));
  }
  return -1;
}

}  // namespace

AdapterConfig::AdapterConfig(const std::filesystem::path& folder)
    : config_(Config::read_other(folder / "adapter_config.json")),
      ranks_(patterns_of("rank_pattern")),
      alphas_(patterns_of("alpha_pattern")),
      targets_(modules_of("target_modules")),
      excluded_(modules_of("exclude_modules")) {
  refuse_variants(config_);
  const std::string layers = "layers_to_transform";
  if (!config_.has(layers)) return;
  layers_ = config_.json()[layers].is_array() ? config_.indices(layers, std::numeric_limits<int>::max())
                                              : std::vector{config_.count(layers, {}, 0)};
}

AdapterConfig::Patterns AdapterConfig::patterns_of(const std::string& key) const {
  const Config part = config_.part(key);
  if (part.json().size() > kMostPatterns)
    config_.reject(key, fmt::format("it may have at most {} patterns", kMostPatterns));
  Patterns patterns;
  for (const auto& [pattern, value] : part.json().items())
    patterns.emplace_back(name_matches(fmt::format(R"((.*\.)?({})$)", pattern), config_, key), pattern);
  return patterns;
}

std::optional<LayerTest> AdapterConfig::modules_of(const std::string& key) const {
  if (!config_.has(key) || config_.json()[key] == "all-linear") return std::nullopt;
  if (config_.json()[key].is_string())
    return name_matches(fmt::format("(?:{})$", config_.text(key)), config_, key);
  const std::vector<std::string> listed = config_.texts(key);
  return [endings = std::set(listed.begin(), listed.end())](const LayerName& layer) {
    const std::string dotted = "." + layer.spellings.front();
    for (size_t dot = 0; dot != dotted.npos; dot = dotted.find('.', dot + 1)) {
      if (endings.contains(dotted.substr(dot + 1))) return true;
    }
    return false;
  };
}

void AdapterConfig::check_targeted(const std::string& module) const {
  const std::string reason = fmt::format("the adapter has weights for {}, which that leaves out", module);
  const int layer = layer_index(module);
  // peft adapts a table or a head that is tied to a target, too.
  if (layer < 0 && config_.flag("ensure_weight_tying", false)) return;
  if (targets_ && !(*targets_)(name_of(module))) config_.reject("target_modules", reason);
  if (excluded_ && (*excluded_)(name_of(module))) config_.reject("exclude_modules", reason);
  // A module that is listed by its whole name is exempt from the choice of layers.
  const Json listed = config_.json().value("target_modules", Json());
  const auto is_listed = [&](const std::string& name) {
    return std::count(listed.begin(), listed.end(), name) > 0;
  };
  if (listed.is_array() && std::ranges::any_of(name_of(module).spellings, is_listed)) return;
  if (layer >= 0 && !layers_.empty() && std::ranges::count(layers_, layer) == 0)
    config_.reject("layers_to_transform", reason);
}

double AdapterConfig::scaling_of(const std::string& module, int rank) const {
  constexpr int kUsual = 8;
  const auto first_match = [name = name_of(module)](const Patterns& patterns) {
    const auto found =
        std::ranges::find_if(patterns, [&](const auto& pattern) { return pattern.first(name); });
    return found != patterns.end() ? &found->second : nullptr;
  };
  const std::string* own_rank = first_match(ranks_);
  if (rank !=
      (own_rank != nullptr ? config_.part("rank_pattern").count(*own_rank) : config_.count("r", kUsual))) {
    config_.reject(own_rank != nullptr ? "rank_pattern" : "r",
                   fmt::format("the weights of {} have rank {}", module, rank));
  }
  const std::string* own_alpha = first_match(alphas_);
  const double alpha = own_alpha != nullptr ? config_.part("alpha_pattern").number(*own_alpha, kUsual)
                                            : config_.number("lora_alpha", kUsual);
  return alpha / (config_.flag("use_rslora", false) ? std::sqrt(rank) : rank);
}

}  // namespace tenon
