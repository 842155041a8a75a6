#pragma once

#include <string>

#include "plan/report.h"

namespace tenon {

// The plan for people: plain UTF-8 lines of at most 100 columns, with no newline after the last.
std::string format_plan(const PlanReport& report);

}  // namespace tenon
