#pragma once

#include <cmath>

#include "backend/numeric.h"
#include "graph/activation.h"

// The numeric rules for activations, which the reference and the GPU's kernels share.
namespace tenon::numeric {

TENON_PORTABLE inline float at_most(float x, float limit) { return limit < x ? limit : x; }

TENON_PORTABLE inline float times_sigmoid(float x, float of) {
  return x / (1 + numeric::exp(at_most(-of, kExpHighest)));
}

TENON_PORTABLE inline float gelu(float x) {
  constexpr auto kSeries = kGeluTailSeries;
  const float t = 1 / fmaf(fabsf(x), kGeluTailScale, 1.0F);
  float series = 0;
  for (const float coefficient : kSeries) series = fmaf(series, t, coefficient);
  const float tail = series * t * numeric::exp(x * x * -0.5F);
  return x * (x < 0 ? tail : 1 - tail);
}

// cap * tanh(x / cap)
TENON_PORTABLE inline float soft_cap(float x, float cap) {
  const float growth = numeric::exp(at_most(x * (2 / cap), kExpHighest));
  return cap * ((growth - 1) / (growth + 1));
}

TENON_PORTABLE inline float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kSilu:
      return times_sigmoid(x, x);
    case Activation::kSigmoid:
      return times_sigmoid(1, x);
    case Activation::kTanh:
      return soft_cap(x, 1);
    case Activation::kGeluTanh:
      return times_sigmoid(x, x * fmaf(x * x, kGeluCubic, kGeluLinear));
    case Activation::kQuickGelu:
    case Activation::kGegelu:
      return times_sigmoid(x, x * kQuickGeluSlope);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kIdentity:
      break;
  }
  return x;
}

TENON_PORTABLE inline float clamp(float x, float low, float high) { return at_most(x < low ? low : x, high); }

TENON_PORTABLE inline float apply_gate(Activation activation, float limit, float gate, float up) {
  if (activation != Activation::kGegelu) return activate(activation, gate) * up;
  return activate(activation, at_most(gate, limit)) * ((up < -limit ? -limit : at_most(up, limit)) + 1);
}

}  // namespace tenon::numeric
