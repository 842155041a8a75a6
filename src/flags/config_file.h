#pragma once

#include <string>
#include <vector>

#include "flags/flags.h"

namespace tenon {

// The flags in a --config file, in their order. Throws UsageError, which names the file and the line.
std::vector<GivenFlag> read_config_file(const std::string& path);

}  // namespace tenon
