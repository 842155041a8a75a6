#pragma once

#include "backend/backend.h"
#include "base/thread_pool.h"
#include "plan/plan.h"

namespace tenon {

// Reads a rank's slices, and nothing else, through the planned staging.
void load_weights(const Plan::Rank& rank, const WeightSource& source, ThreadPool& pool, WeightSink& sink);

}  // namespace tenon
