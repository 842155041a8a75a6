#pragma once

#include "nn/scope.h"

namespace tenon {

// A rank's share of `channels` outputs, in whole panels. It may be empty.
Range channels_of_rank(int channels, int ranks, int rank);
Range own_channels(const Scope& scope, int channels);

// This rank's KV heads in the next attention layer. Leftover heads go to the ranks that cache the least so
// far, so they rotate from layer to layer and memory stays even.
Range deal_heads(const Scope& scope, const CacheShape& whole);

// Joins the ranks' parts into a tensor of `width` on every rank.
Tensor gather(const Scope& scope, Tensor part, int width);

// The same on the first rank only; the others get a tensor without an id.
Tensor gather_to_first(const Scope& scope, Tensor part, int width);

}  // namespace tenon
