#pragma once

#include <cstdint>

namespace tenon {

// What a server of a model that generates text may keep of its responses, beside the host pool.
constexpr uint64_t response_store_bytes(uint64_t host_pool_bytes) { return host_pool_bytes / 8; }

}  // namespace tenon
