#pragma once

#include <span>
#include <vector>

#include "backend/host/operands.h"

// The numeric rules for quantized weights. Each channel is its scales, then its zeros, then its codes.
namespace tenon::reference {

void pack_codes(MatrixView matrix, Range channels, const QuantizedRows& rows);
void unpack_codes(MatrixView matrix, int channel, float* out);

// `order` is null, or names the input for each place.
std::vector<numeric::InputBlock> quantize_inputs(std::span<const float> row, const float* order);

float integer_dot(std::span<const numeric::InputBlock> inputs, MatrixView matrix, int channel);
float fp8_dot(std::span<const float> row, MatrixView matrix, int channel);

}  // namespace tenon::reference
