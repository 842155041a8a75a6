#pragma once

#include <array>
#include <cmath>
#include "backend/activations.h"

namespace tenon::numeric {

// The scalar steps of op::DeltaRule, which every back end shares.

// For x from 0 to 1, as twice the series of atanh(x / (2 + x)). The terms left out are below 1e-8 of it.
TENON_PORTABLE inline float log_of_one_plus(float x) {
  constexpr std::array<float, 8> kSeries{2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9,
                                         2.0F / 7,  2.0F / 5,  2.0F / 3,  2.0F};
  const float z = x / (2 + x);
  float series = 0;
  for (const float coefficient : kSeries) series = fmaf(series, z * z, coefficient);
  return series * z;
}

TENON_PORTABLE inline float softplus(float x) {
  return (x > 0 ? x : 0) + log_of_one_plus(numeric::exp(-fabsf(x)));
}

// What is left of a head's matrix after one token.
TENON_PORTABLE inline float decay_of(float log_rate, float step_logit) {
  return numeric::exp(-numeric::exp(at_most(log_rate, kExpHighest)) * softplus(step_logit));
}

// Brings a key to unit length, and a query to that over the root of its size.
TENON_PORTABLE inline float unit_scale(float sum_of_squares, bool is_query, int size) {
  constexpr float kEpsilon = 1e-6F;
  return 1 / sqrtf((sum_of_squares + kEpsilon) * (is_query ? static_cast<float>(size) : 1));
}

}  // namespace tenon::numeric
