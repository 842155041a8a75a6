#pragma once

#include <span>

#include "graph/ops.h"

// The numeric rules for single values and rows.
namespace tenon::reference {

float activate(Activation activation, float x);
float apply_gate(Activation activation, float limit, float gate, float up);

// LayerNorm with a bias, RMSNorm without. `out` may be `in`.
void normalize(std::span<const float> in, const float* gain, const float* bias, float epsilon, float* out);

// Replaces each x with exp((x - shift) * scale), and returns their sum.
float exponentiate(std::span<float> row, float shift, float scale);

}  // namespace tenon::reference
