#pragma once

#include "backend/layout.h"

// Which ops a GPU does within their neighbours' kernels. Each takes the index of an op, which may be any or
// none.
namespace tenon::gpu {

// Whether it is a product that rounds its inputs to FP8.
bool has_fp8_inputs(const Program& program, int op, const Bounds& bounds);

// Whether it is such a product, and the Norm just before it does the rounding.
bool gets_fp8_from_norm(const Program& program, int op, const Bounds& bounds);

// Whether it is an Attention that can do the CacheWrite just before it, in steps that have only lone rows.
bool can_write_cache(const Program& program, int op);

}  // namespace tenon::gpu
