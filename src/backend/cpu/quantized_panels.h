#pragma once

#include "backend/host/operands.h"

// A quantized panel is a run of groups. Each has a panel's row of scales (two for NVFP4), one of zeros (in
// bf16) if the format has them, and its blocks. The format is the same for every instruction set. In a block,
//   int8 codes are [quad of inputs][channel][input], so that a 32-bit lane is one channel's dot product;
//   4-bit codes are the same, with each odd quad in the high nibbles of the one before;
//   fp8 codes are [input][channel], as other floats are.
namespace tenon::cpu {

constexpr int kQuad = 4;
constexpr int kQuadsInBlock = kQuantBlock / kQuad;
constexpr size_t kQuadBytes = size_t{kQuad} * kPanel;

void pack_quantized_panels(MatrixView matrix, Range channels, const QuantizedRows& rows);
void unpack_quantized_channel(MatrixView matrix, int channel, float* out);

}  // namespace tenon::cpu
