#include "hub/sentence_files.h"

#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/json.h"
#include "hub/model_files.h"
#include "hub/names.h"

namespace tenon::hub {

std::vector<std::string> module_files(const std::filesystem::path& folder, ModelParts parts) {
  if (!parts.config || !is_file(folder / kModulesFile)) return {};
  std::vector<std::string> names;
  try {
    for (const Json& module : read_json_value(folder / kModulesFile)) {
      const std::string path = module.value("path", "");
      const std::string type = module.value("type", "");
      const bool has_weights = type.ends_with(".Dense") || type.ends_with(".LayerNorm");
      if (!is_contained_path(path) ||
          !(has_weights || type.ends_with(".Pooling") || type.ends_with(".LogitScore")))
        continue;
      names.push_back(fmt::format("{}/{}", path, kConfigFile));
      if (has_weights && parts.weights) names.push_back(fmt::format("{}/{}", path, kWeightsFile));
    }
  } catch (const ModelError&) {
    return {};
  } catch (const Json::exception&) {
    return {};
  }
  return names;
}

}  // namespace tenon::hub
