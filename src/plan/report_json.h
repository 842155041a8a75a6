#pragma once

#include <string>

#include "plan/report.h"

namespace tenon {

// The plan for scripts. The format is public (docs/reference/plan.md): keys may be added, but never renamed
// or removed.
std::string plan_as_json(const PlanReport& report);

}  // namespace tenon
