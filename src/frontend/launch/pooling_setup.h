#pragma once

#include <filesystem>
#include <vector>
#include "base/token.h"
#include "flags/flags.h"
#include "frontend/launch/model_folders.h"

namespace tenon {

// Makes sure that a model that embeds has every file in `folder` that says how. Throws ModelError.
void require_pooling_files(const ServeSettings& settings, const std::filesystem::path& folder,
                           const EngineOptions& engine);

// For PoolingOptions::label_tokens. Throws ModelError or UsageError.
std::vector<TokenId> find_label_tokens(const ModelFolders& found);

}  // namespace tenon
