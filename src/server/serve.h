#pragma once

#include <filesystem>

#include "frontend/options.h"

namespace tenon {

// Binds the port, loads the model and answers HTTP requests until SIGINT or SIGTERM.
// Throws UsageError (a busy port, say) or ModelError.
void serve(const ServeOptions& options, const std::filesystem::path& model_folder,
           const std::filesystem::path& tokenizer_folder);

}  // namespace tenon
