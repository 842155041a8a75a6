#pragma once

#include <cstdint>

#include "backend/gpu/operands.h"

// How Hopper's kernels lay operands out in shared memory, and describe them to wgmma.
namespace tenon::gpu::hopper {

// A line is 128 bytes of one row. Lines lie one after another, from an address that kSwizzleSpan divides,
// with their pieces permuted by the copy engine's 128-byte swizzle, which is that of swizzled().
constexpr int kLineBytes = kDepth * sizeof(Half);
constexpr int kSwizzleSpan = 8 * kLineBytes;

// What wgmma takes of a line at once: 16 halves, or 32 bytes of FP8.
constexpr int kSliceBytes = 32;

// Of the lines from `address` on, which may point to a slice of the first. In a transposed operand of more
// than 64 columns, `across` bytes lead to the next 64.
TENON_PORTABLE constexpr uint64_t descriptor_of(uint32_t address, uint32_t across = 16) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  return (address & 0x3ffff) >> 4 | uint64_t{across >> 4} << 16 | uint64_t{kSwizzleSpan >> 4} << 32 |
         kSwizzle128;
}

TENON_PORTABLE constexpr uint64_t further(uint64_t descriptor, int bytes) {
  return descriptor + (bytes >> 4);
}

}  // namespace tenon::gpu::hopper
