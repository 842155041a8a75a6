#pragma once

#include <functional>

namespace tenon {

// Confines the calling thread, and the threads that it later starts, to where a rank belongs.
using PlaceThread = std::function<void(int rank)>;

// Deals the NUMA nodes that this process may use out to `ranks`. With one rank or one node there is nothing
// to choose, and the function is empty. Memory follows, because a rank's threads are the first to touch it.
PlaceThread place_on_numa_nodes(int ranks);

}  // namespace tenon
