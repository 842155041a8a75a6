#pragma once

#include <functional>
#include "plan/plan.h"

namespace tenon {

// Confines the calling thread, and the threads that it later starts, to where a rank belongs.
using PlaceThread = std::function<void(int rank)>;

// Deals the NUMA nodes that this process may use out to its ranks, of every replica. With one rank or one
// node there is nothing to choose, and the function is empty. Memory follows, because a rank's threads are
// the first to touch it.
PlaceThread place_on_numa_nodes(const Plan& plan, int process = 0);

}  // namespace tenon
