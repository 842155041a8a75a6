#pragma once

#include <cstdint>
#include <string_view>

#include "frontend/generation_request.h"
#include "frontend/host_pool.h"

namespace tenon {

// The most host memory that a request can hold, in the engine and the front end, if none of it is read.
struct GenerationCost {
  Charge charge;
  uint64_t firm_tokens = 0;           // of output, which `charge.firm` covers
  uint64_t open_bytes_per_token = 0;  // what each further one draws on `charge.open`
  std::string_view costliest_field;
};

// The request has passed the engine's checks.
GenerationCost cost_of(const GenerationRequest& request, const EngineLimits& limits, int block_size);

}  // namespace tenon
