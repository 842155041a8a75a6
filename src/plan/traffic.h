#pragma once

#include <span>

#include "backend/layout.h"
#include "plan/report.h"

namespace tenon {

// What the ranks exchange for one token, counted from their programs.
PlanReport::Traffic traffic_of(std::span<const Program> programs, const Bounds& bounds, Device device);

}  // namespace tenon
