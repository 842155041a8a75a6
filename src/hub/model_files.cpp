#include "hub/model_files.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/weight_files.h"
#include "hub/names.h"
#include "hub/sentence_files.h"

namespace tenon::hub {
namespace {

constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json",
                                     "video_preprocessor_config.json"};

}  // namespace

std::vector<std::string> text_file_names(ModelParts parts) {
  std::vector<std::string> names;
  // A tokenizer's defaults depend on the type of its model. The other two say how long a pooled text may be,
  // and whether it is lowercased.
  if (parts.config || parts.tokenizer) names = {kConfigFile, "tokenizer_config.json", kTransformerModuleFile};
  if (parts.adapter) names.emplace_back(kAdapterConfigFile);
  if (parts.config || parts.adapter) names.insert(names.end(), {kModulesFile, kSentenceConfigFile});
  if (parts.config) {
    names.emplace_back("generation_config.json");
    names.insert(names.end(), kProcessorFiles.begin(), kProcessorFiles.end());
  }
  if (parts.tokenizer) {
    for (const char* name : {kTokenizerFile, "special_tokens_map.json", "added_tokens.json",
                             "chat_template.jinja", "chat_template.json"}) {
      names.emplace_back(name);
    }
  }
  return names;
}

bool is_of_no_use(const std::filesystem::path& folder, const std::string& name) {
  if (std::ranges::count(kProcessorFiles, name) == 0) return false;
  try {
    const Json config = read_json_file(folder / kConfigFile);
    return std::ranges::none_of(std::array{"vision_config", "audio_config", "audio_model_id", "num_mel_bins"},
                                [&](const char* key) { return config.contains(key); });
  } catch (const ModelError&) {
    return false;
  }
}

std::vector<std::string> wanted_text_files(const Listing& listing, ModelParts parts) {
  std::vector<std::string> fixed = text_file_names(parts);
  if (parts.tokenizer && !listing.contains(kTokenizerFile))
    fixed.insert(fixed.end(), {kTiktokenFile, kWordListFile});
  if (parts.config) fixed.insert(fixed.end(), {"quantize_config.json", "hf_quant_config.json"});
  std::vector<std::string> names;
  for (const auto& [name, file] : listing) {
    const bool is_template = name.starts_with("additional_chat_templates/") && name.ends_with(".jinja");
    if (is_template ? parts.tokenizer : std::ranges::count(fixed, name) > 0) names.push_back(name);
  }
  return names;
}

std::vector<std::string> shard_names(const std::filesystem::path& index) {
  const Json json = read_json_file(index);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    throw ModelError("{} has no weight_map", index.string());
  }
  std::set<std::string> names;
  for (const Json& value : *map) {
    const std::string name = value.is_string() ? value.get<std::string>() : value.type_name();
    if (!is_contained_path(name) || !name.ends_with(".safetensors")) {
      throw ModelError("{} names '{}', which is not a safetensors file inside the model's folder",
                       index.string(), one_line(name));
    }
    names.insert(name);
  }
  return {names.begin(), names.end()};
}

std::optional<std::string> missing_essential(const std::filesystem::path& folder, ModelParts parts) {
  if (parts.adapter) {
    if (!is_file(folder / kAdapterConfigFile)) return kAdapterConfigFile;
    if (parts.weights && !is_file(folder / kAdapterWeightsFile)) return kAdapterWeightsFile;
    return std::nullopt;
  }
  if (parts.config && !is_file(folder / kConfigFile)) return kConfigFile;
  if (parts.tokenizer && !is_file(folder / kTokenizerFile) && !is_file(folder / kTiktokenFile) &&
      !is_file(folder / kWordListFile)) {
    return kTokenizerFile;
  }
  for (const std::string& name : module_files(folder, parts)) {
    if (!is_file(folder / name)) return name;
  }
  if (!parts.weights) return std::nullopt;
  const std::optional<std::string> weights = main_weights_file(files_in(folder));
  if (!weights || !is_file(folder / *weights)) return kWeightsFile;
  if (!weights->ends_with(".json")) return std::nullopt;
  try {
    for (const std::string& shard : shard_names(folder / *weights)) {
      if (!is_file(folder / shard)) return shard;
    }
  } catch (const ModelError&) {
    return fmt::format("a valid {}", *weights);  // a newer commit may have one
  }
  return std::nullopt;
}

std::vector<std::string> names_in(const Listing& listing) {
  std::vector<std::string> names;
  for (const auto& [name, file] : listing) names.push_back(name);
  return names;
}

bool is_only_adapter(const std::vector<std::string>& names) {
  return std::ranges::count(names, kAdapterConfigFile) > 0 && !main_weights_file(names);
}

void refuse_gguf(std::string_view model, const std::vector<std::string>& names) {
  const auto is_gguf = [](const std::string& name) { return lower_case(name).ends_with(".gguf"); };
  if (main_weights_file(names) || std::ranges::none_of(names, is_gguf)) return;
  throw ModelError(
      "{} is in the GGUF format, which Tenon does not read. Give the safetensors model that it was made "
      "from, "
      "with --quantization int4 or int8 to make it as small",
      one_line(model));
}

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

}  // namespace tenon::hub
