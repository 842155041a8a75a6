#pragma once

#include <filesystem>
#include "base/json.h"

namespace tenon::cli {

// Refuses, before a long run, a path that could not be written after it. An empty path passes. Throws
// UsageError.
void check_result_path(const std::filesystem::path& path);

// As one line. Throws Error.
void save_result(const std::filesystem::path& path, const Json& result, bool append = false);

}  // namespace tenon::cli
