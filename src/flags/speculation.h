#pragma once

#include "flags/value.h"
#include "plan/options.h"

namespace tenon {

// From the JSON of --speculative-config. Throws UsageError.
SpeculationOptions speculation_options(const FlagValue& value);

}  // namespace tenon
