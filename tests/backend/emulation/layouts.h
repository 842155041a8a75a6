#pragma once

#include <cstdint>

#include "instructions.h"

// Where Hopper's copy engine and wgmma find their data, as the PTX ISA defines it. Both move pieces of 16
// bytes.
namespace tenon::emulation {

constexpr uint32_t kPieceBytes = 16;

// Permutes the pieces within each `span` bytes, by higher bits of the address. A span of one piece is no
// swizzle.
constexpr uint32_t swizzle(uint32_t address, uint32_t span) {
  return address ^ (address >> 7 & (span / kPieceBytes - 1)) << 4;
}

// A matrix descriptor's fields, in bytes.
struct Descriptor {
  constexpr explicit Descriptor(uint64_t bits)
      : start(static_cast<uint32_t>(bits & 0x3fff) << 4),
        leading(static_cast<uint32_t>(bits >> 16 & 0x3fff) << 4),
        stride(static_cast<uint32_t>(bits >> 32 & 0x3fff) << 4),
        base_offset(bits >> 49 & 7),
        span(bits >> 62 == 0 ? kPieceBytes : 256 >> (bits >> 62)) {}

  // In a K-major operand, a row of A or a column of B has its inputs in two pieces.
  constexpr uint32_t piece_of_inputs(uint32_t row, uint32_t piece) const {
    const uint32_t along = span == kPieceBytes ? leading : kPieceBytes;
    return swizzle(start + row / 8 * stride + row % 8 * span + piece * along, span);
  }

  // In a transposed B, a piece has one input of eight columns.
  constexpr uint32_t piece_of_columns(uint32_t input, uint32_t piece) const {
    if (span == kPieceBytes) return start + input / 8 * leading + input % 8 * span + piece * stride;
    const uint32_t byte = piece * kPieceBytes;
    return swizzle(start + input / 8 * stride + input % 8 * span + byte / span * leading + byte % span, span);
  }

  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t base_offset;
  uint32_t span;
};

// Warp w of a warpgroup has the rows from 16w on. Its part of A is as for mma.sync, and so is each eight
// columns of its part of D.
constexpr int kWarpRows = 16;

constexpr Place place_in_d(int lane, int i) {
  const Place place = place_in_c(lane, i % 4);
  return {place.row, i / 4 * 8 + place.column};
}

}  // namespace tenon::emulation
