#pragma once

#include <string>

namespace tenon::cli {

// What a bug report needs to say about this build and this machine. Secrets are masked.
std::string collect_env();

}  // namespace tenon::cli
