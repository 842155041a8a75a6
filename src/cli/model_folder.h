#pragma once

#include <filesystem>
#include <string>

#include "hub/hub.h"

namespace tenon::cli {

// Whether `model` is a folder, or is cached with all of `parts`. The hub is not asked.
bool is_on_disk(const std::string& model, ModelParts parts, const HubOptions& options);

// A folder with the model's config.json. No tokenizer or weights are downloaded. Throws ModelError.
std::filesystem::path find_configuration(const std::string& model, const HubOptions& options);

}  // namespace tenon::cli
