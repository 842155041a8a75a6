#pragma once

#include <optional>
#include <span>

#include "backend/layout.h"
#include "plan/report.h"

namespace tenon {

// What the ranks exchange for one token, counted from their programs.
PlanReport::Traffic traffic_of(std::span<const Program> programs, const Bounds& bounds,
                               const EngineOptions& options);

// The part of that which passes between options.hosts. Empty unless there are several.
std::optional<PlanReport::Network> network_of(std::span<const Program> programs, const Bounds& bounds,
                                              const EngineOptions& options);

}  // namespace tenon
