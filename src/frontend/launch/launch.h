#pragma once

#include <span>
#include <string>

#include "flags/flags.h"

namespace tenon {

// Reads the flags of an engine that is about to be loaded, by the server or by Python. It sets up the log,
// and says there what was asked for and what will have no effect. Throws UsageError.
ServeSettings resolve_launch(std::span<const std::string> arguments);

}  // namespace tenon
