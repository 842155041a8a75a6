#pragma once

#include "engine/engine.h"

namespace tenon {

// Throws RequestError unless the request can run to its end.
void check_request(const Request& request, const EngineLimits& limits);

}  // namespace tenon
