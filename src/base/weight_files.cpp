#include "base/weight_files.h"

#include <algorithm>
#include <iterator>

namespace tenon {

std::vector<std::string> files_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    names.push_back(entry.path().filename());
  }
  return names;
}

std::optional<std::string> main_weights_file(const std::vector<std::string>& names) {
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::ranges::count(names, usual) > 0) return usual;
  }
  // AutoGPTQ names the files after its settings.
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found), [&](const std::string& name) {
      return name.starts_with("gptq_model-") && name.ends_with(ending);
    });
    if (found.size() == 1) return found.front();
  }
  return std::nullopt;
}

}  // namespace tenon
