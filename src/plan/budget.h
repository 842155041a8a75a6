#pragma once

#include "plan/planner.h"

namespace tenon {

// Gives an attempt, whose weights and arenas are laid out, its budgets and its cache, or says what is wrong.
void fit_cache(const EngineOptions& options, const Host& host, Attempt& attempt);

}  // namespace tenon
