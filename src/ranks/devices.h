#pragma once

#include <string>
#include <vector>

#include "plan/options.h"

namespace tenon {

// What `--device auto` and its neighbours leave to the machine. If the options ask for a GPU, or leave the
// choice open and one is visible, this fills in their device, its sizes and what it can do. `to_run` is false
// for a plan, which may describe GPUs that are not here. Throws UsageError for a GPU that is asked for or
// visible, and cannot be used.
void settle_devices(EngineOptions& options, bool to_run);

// In a job, whose plan was made for cards like the first host's. Throws UsageError unless this machine has
// `devices`.
void require_gpus(const std::vector<DeviceId>& devices);

// A line for each visible GPU, or one that says why there is none.
std::vector<std::string> describe_gpus();

}  // namespace tenon
