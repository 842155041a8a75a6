#pragma once

#include <optional>
#include <string>

#include "cli/api_client.h"

// Each answers `quick` if there is one, and otherwise every line of standard input.
namespace tenon::cli {

void run_chat(const ClientOptions& options, const std::optional<std::string>& system_prompt,
              const std::optional<std::string>& quick);

void run_complete(const ClientOptions& options, const std::optional<std::string>& quick);

}  // namespace tenon::cli
