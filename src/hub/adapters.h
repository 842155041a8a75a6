#pragma once

#include <filesystem>
#include <string>
#include "hub/hub.h"

namespace tenon {

// The folder that holds the LoRA adapter `adapter`, a path or a Hugging Face name, downloading what is
// missing of `parts`. Throws ModelError.
std::filesystem::path find_adapter(const std::string& adapter, const HubOptions& options,
                                   ModelParts parts = {.tokenizer = false});

// What an adapter says about the model that it was trained on.
struct BaseOfAdapter {
  std::string model;  // a folder or a name
  std::string revision;
  int rank;  // the highest of any module
};

// `folder` is where `adapter` led. Throws ModelError.
BaseOfAdapter read_adapter_base(const std::string& adapter, const std::filesystem::path& folder);

}  // namespace tenon
