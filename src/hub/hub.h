#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>
#include "base/error.h"

namespace tenon {

// Which of a model's files are needed.
struct ModelParts {
  bool config = true;  // config.json, generation_config.json and the processor's settings
  bool tokenizer = true;
  bool weights = true;
  bool adapter =
      false;  // It is a LoRA adapter, whose weights have their own name and whose tokenizer is optional.
};

// What was named as a model holds only a LoRA adapter.
class IsAdapter : public ModelError {
 public:
  explicit IsAdapter(std::string name)
      : ModelError("{} is a LoRA adapter, not a whole model", name), name_(std::move(name)) {}

  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

struct HubOptions {
  std::string revision = "main";
  std::filesystem::path download_dir;        // empty: the standard Hugging Face cache
  std::string token;                         // empty: the environment's
  std::vector<std::string> ignore_patterns;  // of weights, as a shell's
  // When the model is already cached, how long the hub has to say whether there is a newer commit.
  std::chrono::milliseconds update_check{400};
  // For a model that can be done without: the hub has this long to answer, and is not asked again.
  std::optional<std::chrono::milliseconds> only_attempt;
  // For a name that came from a download: it never means a folder.
  bool names_only = false;
  // Called at least once a second during each transfer. What it throws reaches the caller.
  std::function<void()> on_transfer;
};

// The folder that holds `model`, a path or a Hugging Face name, downloading what is missing. Throws
// ModelError.
std::filesystem::path find_model(const std::string& model, ModelParts parts, const HubOptions& options);

// Whether `model` is a folder, or is cached with all of `parts`. The hub is not asked.
bool is_on_disk(const std::string& model, ModelParts parts, const HubOptions& options);

// Whether `folder`, which `model` led to, was given by name or as its place in a cache.
bool is_downloaded(const std::string& model, const std::filesystem::path& folder);

// Whether `folder`, where `model` was found, is a snapshot that another program filled, and that does not
// show whether the repository has sentence-transformers' modules.json.
bool may_lack_modules(const std::string& model, const std::filesystem::path& folder,
                      const HubOptions& options);

// A folder with the model's config.json. No tokenizer or weights are downloaded. Throws ModelError.
std::filesystem::path find_configuration(const std::string& model, const HubOptions& options);

}  // namespace tenon
