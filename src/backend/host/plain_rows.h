#pragma once

#include "backend/host/operands.h"

namespace tenon::host {

// A matrix that is not quantized, a channel after another.
void store_rows(MatrixView matrix, Range channels, const std::byte* rows);
void load_row(MatrixView matrix, int channel, float* out);

}  // namespace tenon::host
