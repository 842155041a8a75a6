#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include "hub/hub.h"

namespace tenon::hub {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kTransformerModuleFile = "sentence_bert_config.json";
constexpr const char* kSentenceConfigFile = "config_sentence_transformers.json";
// They say how a model pools, so a copy without one that the repository has would give other vectors.
inline constexpr std::array kSentenceFiles{kModulesFile, kTransformerModuleFile, kSentenceConfigFile};

// The settings, and with `parts.weights` the weights, of the modules that the modules.json in `folder` lists.
// What is wrong with that file is left for the model's reader to report.
std::vector<std::string> module_files(const std::filesystem::path& folder, ModelParts parts);

}  // namespace tenon::hub
