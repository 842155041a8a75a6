#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/hub.h"

namespace tenon {

// The models that an Ultravox configuration names for its language model and its audio encoder. Any other
// architecture has none.
class LinkedModels {
 public:
  // Finds their configurations, given the folder that `model` led to and --hf-overrides. Where one cannot be
  // had, the one that config.json embeds is used. Throws ModelError if there is neither.
  LinkedModels(const std::string& model, const std::filesystem::path& folder, std::string_view overrides,
               const HubOptions& options);

  // As EngineOptions::linked_models holds them.
  std::map<std::string, std::filesystem::path> folders() const;

  // Fetches the weights of each part that the model's own checkpoint, which must now be in its folder, lacks.
  // `before_download` is called once the configurations are settled, unless all is on the disk. Throws
  // ModelError.
  void fetch_weights(bool with_audio, const std::function<void()>& before_download);

 private:
  struct Part;
  struct Link {
    const Part* part;
    std::string model;  // a folder or a name
    HubOptions options;
    std::optional<std::filesystem::path> folder;  // empty while the embedded configuration stands in
  };

  std::filesystem::path folder_;
  std::vector<Link> links_;
};

}  // namespace tenon
