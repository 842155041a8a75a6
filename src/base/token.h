#pragma once

#include <cstdint>

namespace tenon {

using TokenId = int32_t;

}  // namespace tenon
