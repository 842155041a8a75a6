#pragma once

#include <CLI/App.hpp>

namespace tenon::cli {

// `tenon run-batch` and `tenon bench`, which run as `app` parses them.
void add_tool_commands(CLI::App& app);

}  // namespace tenon::cli
