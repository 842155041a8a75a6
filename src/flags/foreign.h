#pragma once

#include <vector>

#include "flags/flags.h"

namespace tenon {

// The flags of vLLM, up to 0.35, that Tenon does not act on: those with nothing to do, then the refused.
std::vector<Flag> foreign_flags();

}  // namespace tenon
