#pragma once

#include "flags/value.h"
#include "plan/options.h"

// The values of media flags that have a grammar of their own. Each reader throws UsageError.
namespace tenon {

// From {"image": 2}, {"image": {"count": 2}} or image=2,audio=1.
decltype(EngineOptions::limit_mm_per_prompt) media_limits(const FlagValue& value);

}  // namespace tenon
