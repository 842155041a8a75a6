#pragma once

#include <string>
#include <vector>

#include "frontend/flags_value.h"

namespace tenon {

// The --device and --device-memory that a card's name, or a list of names, stands for. Throws UsageError.
std::vector<std::string> expand_gpu(const FlagValue& value);

}  // namespace tenon
