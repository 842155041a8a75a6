#pragma once

#include <cstddef>

#include "backend/gpu/operands.h"

// Lays whole panels out as Matrix describes them. `shape.data` is not used.
namespace tenon::gpu {

// From channels x inputs Halfs.
void pack_halves(const std::byte* rows, const Matrix& shape, std::byte* packed);

void pack_codes(const QuantizedRows& rows, const Matrix& shape, std::byte* packed);

// Whether these are 4-bit integers of which `type` holds every scale, and every zero added to 136; or MXFP4
// whose scales are below 4, and in float16 not vanishingly small.
bool decodes_in_halves(const QuantizedRows& rows, int channels, HalfType type);

}  // namespace tenon::gpu
