#pragma once

#include <cstdint>
#include "base/dtype.h"

namespace tenon::numeric {

// A product with bf16 weights rounds its inputs to bf16 too, and chains each pair of inputs odd one first.
// That is what vdpbf16ps does, and two fused multiply-adds give the same bits. Attention over a bf16 cache is
// two such products: queries with keys, by pairs of dimensions, and weights with values, by pairs of
// positions.
//
// The instruction also flushes denormals. So weights and inputs below 2^-50 count as zero: every sum is then
// a multiple of 2^-114, and no processor meets one.
constexpr uint16_t kLeastBf16Factor = (127 - 50) << 7;

constexpr uint16_t flush_tiny(uint16_t bf16) { return (bf16 & 0x7fffU) < kLeastBf16Factor ? 0 : bf16; }

inline float round_input(float x) { return bf16_to_float(flush_tiny(float_to_bf16(x))); }

}  // namespace tenon::numeric
