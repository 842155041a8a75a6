#pragma once

#include "backend/host/operands.h"

// A panel is kPanel channels of a matrix, stored input by input: each of its rows is one input's weight for
// every channel. In bf16 a row has two inputs, which share a 32-bit word. The format is the same for every
// instruction set.
namespace tenon::cpu {

// Where a channel lies in a row of scales. In bf16, channels c and c + 8 share a 32-bit word,
// so one shift and one mask widen all sixteen.
constexpr int slot_of(DType type, int channel) {
  return type == DType::kBF16 ? channel % (kPanel / 2) * 2 + channel / (kPanel / 2) : channel;
}

void pack_panels(MatrixView matrix, Range channels, const std::byte* rows);
void unpack_channel(MatrixView matrix, int channel, float* out);

}  // namespace tenon::cpu
