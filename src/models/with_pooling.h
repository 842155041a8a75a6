#pragma once

#include <filesystem>
#include "checkpoint/config.h"
#include "models/model.h"
#include "models/pooling.h"

namespace tenon {

// Makes the model pool if its architecture, sentence-transformers' files in `folder` or the options say so.
// Throws ModelError or UsageError.
Model with_pooling(Model model, const Config& config, const std::filesystem::path& folder,
                   const PoolingOptions& options);

// The tokens whose ids PoolingOptions::label_tokens is to have.
std::vector<std::string> label_tokens_of(const Config& config);

}  // namespace tenon
