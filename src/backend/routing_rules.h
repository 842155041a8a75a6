#pragma once

#include <bit>
#include <cstdint>

#include "backend/activations.h"
#include "graph/routing.h"

// The scalar steps of op::Route, which the host and the GPU's kernels share.
namespace tenon::numeric {

// They sort as their scores do, and of two equal scores the one with the lower index is greater.
using RouteKey = uint64_t;

TENON_PORTABLE inline RouteKey route_key(float score, int index) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // which makes the two zeros equal
  return RouteKey{(bits >> 31) != 0 ? ~bits : bits | 0x80000000U} << 32 | ~static_cast<uint32_t>(index);
}

TENON_PORTABLE inline int index_of(RouteKey key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

// By which experts are chosen, before any bias. Softmax keeps the logits' order, so they stand in for it.
TENON_PORTABLE inline float choice_score(const Routing& routing, float logit) {
  return routing.score == Routing::Score::kSigmoid ? times_sigmoid(1, logit) : logit;
}

// Of which shares are made. `top` is the logit of the best expert.
TENON_PORTABLE inline float share_score(const Routing& routing, float logit, float top) {
  return routing.score == Routing::Score::kSigmoid ? times_sigmoid(1, logit)
                                                   : numeric::exp(at_most(logit - top, 0));
}

// Begins the sum of the chosen scores, since every sigmoid may have underflowed.
constexpr float kLeastScoreSum = 1e-20F;

}  // namespace tenon::numeric
