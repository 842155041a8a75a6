#pragma once

#include <cfloat>

#include "backend/cuda/sample_tokens.cuh"
#include "backend/numeric.h"

// The host sampler's edits, weights and race, for any set of a row's tokens.
namespace tenon::gpu::sampling {

__device__ inline bool has_edits(const DeviceSample& request) {
  return request.edits > 0 || request.counts_own_token != 0;
}

// Calls `use` while the slice is as the row's edits leave it, and then undoes them.
template <typename Use>
__device__ void with_edits(const DeviceSample& request, const LogitEdit* edits, TokenId own, bool bans,
                           const Slice& slice, float* originals, const Use& use) {
  const bool changes = has_edits(request) && slice.first < slice.end;
  // The row's own token comes last, unless it has an edit already.
  bool adds_own = false;
  const auto for_edits = [&](const auto& visit) {
    __syncthreads();
    for (int i = thread(); i < request.edits + (adds_own ? 1 : 0); i += threads()) {
      const LogitEdit edit = i < request.edits ? edits[i] : LogitEdit{own};
      if (slice.contains(edit.token)) visit(edit, edit.token == own, slice.logits[edit.token], originals[i]);
    }
    __syncthreads();
  };
  if (changes) {
    if (slice.contains(own)) {
      int listed = 0;
      for (int i = thread(); i < request.edits; i += threads()) listed += edits[i].token == own ? 1 : 0;
      adds_own = across_block(listed, Plus(), 0) == 0;
    }
    for_edits([&](const LogitEdit& edit, bool is_own, float& logit, float& original) {
      original = logit;
      const int seen = is_own ? max(edit.count, 0) + 1 : edit.count;
      float edited = logit + edit.bias;
      if (seen != LogitEdit::kUnseen) edited = request.penalties.apply(edited, static_cast<float>(seen));
      logit = bans && edit.banned != 0 ? kMinusInfinity : edited;
    });
  }
  use();
  if (changes) {
    for_edits(
        [](const LogitEdit& /*edit*/, bool /*is_own*/, float& logit, float original) { logit = original; });
  }
}

// The best logit weighs 1, and a token that is out weighs 0.
struct Weights {
  float best;
  float scale;
  float floor;
  float least_logit = kMinusInfinity;

  __device__ Weights(const DeviceSample& request, float best_logit)
      : best(best_logit), scale(1 / request.temperature), floor(fmaxf(request.min_p, FLT_MIN)) {}

  __device__ float operator()(float logit) const {
    const float weight = logit >= least_logit ? numeric::exp((logit - best) * scale) : 0;
    return weight >= floor ? weight : 0;
  }
};

struct Runner {
  double time = INFINITY;
  int64_t token = kNoToken;
};

struct Earlier {
  __device__ Runner operator()(const Runner& a, const Runner& b) const {
    return a.time < b.time || (a.time == b.time && a.token < b.token) ? a : b;
  }
};

// A token's noise u, rounded down. It runs for -log(1 - u) over its weight, which lies between u and
// u / (1 - u) over its weight.
struct CoarseNoise {
  static constexpr float kStep = 0x1p-24F;
  static constexpr float kRoundingMargin = 1.001F;

  float least;

  __device__ CoarseNoise(uint64_t stream, TokenId token)
      : least(static_cast<float>(static_cast<uint32_t>(random_at(stream, token) >> 40)) * kStep) {}

  __device__ float latest_time(float weight) const {
    return kRoundingMargin * (least + kStep) / ((1 - (least + kStep)) * weight);
  }
};

// Of a thread's tokens that might win, the one that might finish soonest, and how soon another might.
struct Contender {
  Candidate soonest;  // with the negative of its least time for a logit
  float weight = 0;
  float next_time = INFINITY;
};

// The first of the tokens to finish. There may be none if the row's favourite, which need not be among them,
// is sooner. Bounds rule nearly every token out without the doubles that most cards are slow at.
template <typename Tokens>
__device__ Runner race(const Tokens& tokens, const Weights& weights, uint64_t stream, TokenId favourite) {
  float record = CoarseNoise(stream, favourite).latest_time(1);
  const auto contender_after = [&](Candidate earlier) {
    Contender found;
    tokens.for_own([&](TokenId token, float logit) {
      const float weight = weights(logit);
      if (weight == 0) return;
      const CoarseNoise noise(stream, token);
      if (noise.least > record * weight) return;
      record = fminf(record, noise.latest_time(weight));
      const Candidate next{-noise.least / weight, token};
      if (!earlier.beats(next)) return;
      found.next_time = fminf(found.next_time, -fminf(next.logit, found.soonest.logit));
      if (next.beats(found.soonest)) found = {next, weight, found.next_time};
    });
    return found;
  };
  Contender contender = contender_after({INFINITY, -1});
  record = across_block(record, [](float a, float b) { return fminf(a, b); }, record);
  Runner winner;
  while (contender.weight > 0 && -contender.soonest.logit <= record) {
    const TokenId token = contender.soonest.token;
    winner = Earlier()(winner, {-log1p(-noise_of(stream, token)) / contender.weight, token});
    if (contender.next_time > record) break;
    contender = contender_after(contender.soonest);
  }
  return across_block(winner, Earlier(), Runner{});
}

}  // namespace tenon::gpu::sampling
