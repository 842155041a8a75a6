#include "models/sentence_transformers.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

struct Module {
  Config entry;      // in modules.json
  std::string kind;  // its class, if that is sentence-transformers' own
  std::string path;
};

// A file that is absent sets nothing.
Config settings_in(const fs::path& folder, const fs::path& file) {
  return Config::of_file(fs::exists(folder / file) ? read_json_file(folder / file) : Json::object(), file);
}

std::string last_part(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

std::vector<Module> list_modules(const fs::path& folder) {
  const fs::path file = folder / "modules.json";
  if (!fs::exists(file)) return {};
  const Json list = read_json_value(file);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), [](const Json& entry) { return entry.is_object(); }))
    throw ModelError("{} must hold a list of objects", file.string());
  std::vector<Module> modules;
  for (const Json& item : list) {
    const Config entry = Config::of_file(item, fmt::format("modules.json, module {}", modules.size()));
    const std::string type = entry.text("type");
    modules.push_back(
        {entry, type.starts_with("sentence_transformers.") ? last_part(type) : "", entry.text("path", "")});
  }
  return modules;
}

Config settings_of(const Module& module, const fs::path& folder) {
  const fs::path path = module.path;
  if (path.empty() || path.has_parent_path() || module.path.starts_with('.'))
    module.entry.reject("path", "it must name a folder within the model's");
  return Config::of_file(read_json_file(folder / path / "config.json"), path / "config.json");
}

PoolMethod read_method(const Config& settings) {
  // How files before version 5.4 choose each of kPoolMethodNames.
  constexpr std::array kFlags{"pooling_mode_cls_token",
                              "pooling_mode_lasttoken",
                              "pooling_mode_mean_tokens",
                              "pooling_mode_max_tokens",
                              "pooling_mode_mean_sqrt_len_tokens",
                              "pooling_mode_weightedmean_tokens"};
  constexpr std::string_view kOnlyOne = "Tenon pools in one way, and does not join several";
  const std::string key = "pooling_mode";
  if (settings.has(key)) {
    const std::vector names =
        settings.json()[key].is_array() ? settings.texts(key) : std::vector{settings.text(key)};
    if (names.size() != 1) settings.reject(key, kOnlyOne);
    const auto* known = std::ranges::find(kPoolMethodNames, names.front());
    if (known == kPoolMethodNames.end())
      settings.reject(key, fmt::format("it must be one of {}", fmt::join(kPoolMethodNames, ", ")));
    return static_cast<PoolMethod>(known - kPoolMethodNames.begin());
  }
  std::optional<PoolMethod> chosen;
  for (size_t index = 0; index < kFlags.size(); ++index) {
    if (!settings.flag(kFlags[index], false)) continue;
    if (chosen) settings.reject(kFlags[index], kOnlyOne);
    chosen = static_cast<PoolMethod>(index);
  }
  return chosen.value_or(PoolMethod::kMean);
}

PooledLayer read_dense(const Config& settings, const std::string& path) {
  constexpr std::array<std::pair<std::string_view, Activation>, 6> kActivations{
      {{"Identity", Activation::kIdentity},
       {"Tanh", Activation::kTanh},
       {"GELU", Activation::kGelu},
       {"ReLU", Activation::kRelu},
       {"SiLU", Activation::kSilu},
       {"Sigmoid", Activation::kSigmoid}}};
  if (settings.flag("use_residual", false))
    settings.reject("use_residual", "Tenon's dense layers have no residual");
  const std::string name = settings.text("activation_function", "torch.nn.Tanh");
  const auto* known =
      std::ranges::find(kActivations, last_part(name), &decltype(kActivations)::value_type::first);
  if (known == kActivations.end() || !name.starts_with("torch."))
    settings.reject("activation_function",
                    "the supported ones are torch's Identity, Tanh, GELU, ReLU, SiLU and Sigmoid");
  return {.name = path + ".linear",
          .outputs = settings.count("out_features"),
          .bias = settings.flag("bias", true),
          .activation = known->second};
}

// The logit of one token, less that of another if there is one.
SentenceModules read_logit_score(const Config& settings) {
  SentenceModules modules{.gives_scores = true};
  if (settings.has("false_token_id"))
    modules.pooler.label_tokens.push_back(settings.count("false_token_id", {}, 0));
  modules.pooler.label_tokens.push_back(settings.count("true_token_id", {}, 0));
  return modules;
}

void add_layer(const Module& module, const fs::path& folder, SentenceModules& read) {
  const Config settings = settings_of(module, folder);
  if (settings.text("module_input_name", "sentence_embedding") !=
      (read.gives_scores ? "scores" : "sentence_embedding"))
    settings.reject("module_input_name", "each module must take what the one before it gives");
  const std::string output =
      settings.text("module_output_name", read.gives_scores ? "scores" : "sentence_embedding");
  if (output != "scores" && output != "sentence_embedding")
    settings.reject("module_output_name", "it must be sentence_embedding or scores");
  read.gives_scores = output == "scores";
  read.folders.push_back(module.path);
  read.pooler.layers.push_back(module.kind == "Dense" ? read_dense(settings, module.path)
                                                      : PooledLayer{.kind = PooledLayer::Kind::kLayerNorm,
                                                                    .name = module.path + ".norm",
                                                                    .bias = true,
                                                                    .epsilon = 1e-5F});
}

std::optional<SentenceModules> read_modules(const fs::path& folder) {
  constexpr std::string_view kSupported =
      "Tenon runs sentence-transformers' Transformer and then either LogitScore or Pooling. After Pooling "
      "may come "
      "Dense modules, each perhaps behind a LayerNorm, and a last Normalize";
  std::vector<Module> modules = list_modules(folder);
  std::erase_if(modules, [](const Module& module) { return module.kind == "Dropout"; });
  if (!modules.empty() && modules.front().kind != "Transformer")
    modules.front().entry.reject("type", kSupported);
  if (modules.size() < 2) return std::nullopt;
  if (modules.size() == 2 && modules[1].kind == "LogitScore")
    return read_logit_score(settings_of(modules[1], folder));
  if (modules[1].kind != "Pooling") modules[1].entry.reject("type", kSupported);

  SentenceModules read{.pooler = {read_method(settings_of(modules[1], folder))}};
  for (size_t index = 2; index < modules.size(); ++index) {
    const Module& module = modules[index];
    const bool is_last = index + 1 == modules.size();
    if (module.kind == "Dense" ||
        (module.kind == "LayerNorm" && !is_last && modules[index + 1].kind == "Dense")) {
      add_layer(module, folder, read);
    } else if (module.kind == "Normalize" && is_last && !read.gives_scores) {
      read.normalizes = true;
    } else {
      module.entry.reject("type", kSupported);
    }
  }
  return read;
}

// A tokenizer without a limit has a huge number there.
std::optional<int> tokenizer_limit(const fs::path& folder) {
  const double limit = settings_in(folder, "tokenizer_config.json").number("model_max_length", 0);
  return limit >= 1 && limit <= std::numeric_limits<int>::max() ? std::optional(static_cast<int>(limit))
                                                                : std::nullopt;
}

// Arguments for transformers, which Tenon does not call. Those for padding and speed change no result.
void refuse_arguments(const Config& arguments) {
  constexpr std::array kHarmless{"padding",    "padding_side",      "pad_to_multiple_of",  "return_tensors",
                                 "max_length", "trust_remote_code", "attn_implementation", "use_cache"};
  for (const auto& [name, value] : arguments.json().items()) {
    const bool cuts_as_usual = name == "truncation" && (value == true || value == "longest_first");
    if (!cuts_as_usual && std::ranges::count(kHarmless, name) == 0)
      arguments.reject(name, "it would change the results, and Tenon does not take it from this file");
  }
}

std::optional<int> read_max_length(const Config& transformer, const fs::path& folder) {
  for (const char* kind : {"text", "common"}) {
    if (const Config arguments = transformer.part("processing_kwargs").part(kind);
        arguments.has("max_length"))
      return arguments.count("max_length");
  }
  return transformer.has("max_seq_length") ? transformer.count("max_seq_length") : tokenizer_limit(folder);
}

}  // namespace

SentenceSettings read_sentence_settings(const fs::path& folder) {
  const Config transformer = settings_in(folder, "sentence_bert_config.json");
  const Config whole = settings_in(folder, "config_sentence_transformers.json");
  for (const char* name : {"config_args", "config_kwargs"}) refuse_arguments(transformer.part(name));
  for (const char* kind : {"text", "common"})
    refuse_arguments(transformer.part("processing_kwargs").part(kind));
  return {.modules = read_modules(folder),
          .max_length = read_max_length(transformer, folder),
          .dimensions = whole.has("truncate_dim") ? std::optional(whole.count("truncate_dim")) : std::nullopt,
          .activation = whole.text("activation_fn", ""),
          .default_prompt = whole.part("prompts").text(whole.text("default_prompt_name", ""), "")};
}

bool has_sentence_pooling(const fs::path& folder) { return list_modules(folder).size() > 1; }

}  // namespace tenon
