#pragma once

#include <cstddef>
#include <random>

#include "thread.h"

// The limits of the emulated card.
namespace tenon::emulation {

using Random = std::mt19937_64;

constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxClusterBlocks = 4;
constexpr int kRegisterFile = 64 << 10;
// For a kernel that has not asked for more.
constexpr size_t kDefaultSharedBytes = 48 << 10;

// On sm_80, the least that any later device has.
inline size_t most_shared_bytes() { return (capability() < 80 ? 64 : capability() == 90 ? 227 : 99) << 10; }

}  // namespace tenon::emulation
