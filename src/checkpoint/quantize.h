#pragma once

#include <span>

#include "checkpoint/weight_format.h"

namespace tenon {

// Quantizes one channel into the first of `out`'s rows. The result depends on that channel alone, and not on
// the processor, so every split into ranks has the same model.
void quantize_channel(std::span<const float> weights, const QuantizedRows& out);

}  // namespace tenon
