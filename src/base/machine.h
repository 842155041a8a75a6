#pragma once

#include <cstdint>
#include <filesystem>

// What this process may use. `root` is where /proc and /sys are found.
namespace tenon {

// Logical processors in the affinity mask, or the cgroup's CPU quota if that is less.
int usable_processors(const std::filesystem::path& root = "/");

// The same, counting the hardware threads of one core once: they share its FMA units.
int usable_cores(const std::filesystem::path& root = "/");

// The machine's memory, or its cgroups' limit if that is less.
uint64_t total_memory(const std::filesystem::path& root = "/");

// Bytes that can be committed without swapping or passing a cgroup's limit.
uint64_t available_memory(const std::filesystem::path& root = "/");

// From now on the calling thread gets mostly the time that others leave.
void yield_to_other_threads();

}  // namespace tenon
