#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace tenon {

// Which of a model's files are needed.
struct ModelParts {
  bool config = true;  // config.json and generation_config.json
  bool tokenizer = true;
  bool weights = true;
};

struct HubOptions {
  std::string revision = "main";
  std::filesystem::path download_dir;  // empty: the standard Hugging Face cache
  // When the model is already cached, how long the hub has to say whether there is a newer commit.
  std::chrono::milliseconds update_check{400};
};

// The folder that holds `model`, a path or a Hugging Face name, downloading what is missing. Throws
// ModelError.
std::filesystem::path find_model(const std::string& model, ModelParts parts, const HubOptions& options);

}  // namespace tenon
