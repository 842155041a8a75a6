#pragma once

#include "plan/planner.h"
#include "plan/report.h"

namespace tenon {

// Changes to the planner's options, each of which has been planned and fits: the smallest of each kind if
// `attempt` does not fit, and otherwise pipeline stages if its exchanges would outlast its arithmetic.
std::vector<PlanReport::Suggestion> suggest(const Planner& planner, const Attempt& attempt);

}  // namespace tenon
