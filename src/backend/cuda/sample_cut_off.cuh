#pragma once

#include "backend/cuda/sample_tokens.cuh"
#include "backend/gpu/sample_scratch.h"

// Finds where top-k and top-p cut the tokens off. Nothing is sorted: histograms narrow a range of logits.
namespace tenon::gpu::sampling {

constexpr int kBins = SampleScratch::kBins;

// Weights are summed as multiples of 2^-42, which is exact in any order. Four million of them fit, and a
// quarter of a million lose no more than one rounding of a float does.
constexpr int kMassBits = 42;

// For a weight from 0 to 1. It shifts, because most cards are slow at converting a float to 64 bits.
__device__ inline uint64_t mass_of(float weight) {
  constexpr int kFractionBits = 23;
  constexpr uint32_t kLeadingOne = 1U << kFractionBits;
  const uint32_t bits = __float_as_uint(weight);
  const uint32_t halvings = 127 - (bits >> kFractionBits);
  const uint64_t significand = bits % kLeadingOne + kLeadingOne;
  return halvings <= kMassBits ? significand << (kMassBits - kFractionBits) >> halvings : 0;
}

// How much mass is to be kept: a share of all that there is, or else an amount.
struct Quota {
  uint64_t amount = 0;
  float share = 1;

  __device__ uint64_t of(uint64_t total) const {
    if (share < 1) return static_cast<uint64_t>(ceil(double{share} * static_cast<double>(total)));
    return amount < total ? amount : total;
  }
};

// The bin in which a quota is met, and what the bins before it leave to be met.
struct Crossing {
  int64_t bin = kBins;
  uint64_t missing = 0;

  __device__ Crossing operator+(const Crossing& other) const {
    return {bin + other.bin, missing + other.missing};
  }
};

// With a bin for each lane.
__device__ inline Crossing crossing_in_warp(uint64_t mass, const Quota& quota) {
  uint64_t total = mass;
  uint64_t so_far = mass;
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) {
    const uint64_t other = of_other_lane(total, mask);
    total += other;
    so_far += (lane() & mask) != 0 ? other : 0;
  }
  const uint64_t needed = quota.of(total);
  const Crossing passed = across_warp(so_far < needed ? Crossing{1, mass} : Crossing{0, 0}, Plus());
  return {passed.bin, needed - passed.missing};
}

// The likeliest tokens are in bin 0. A mass is two words, since shared memory has no atomic sum of 64 bits.
struct Histogram {
  uint32_t low[kBins];
  uint32_t high[kBins];

  __device__ uint64_t at(int bin) const { return uint64_t{high[bin]} << 32 | low[bin]; }

  __device__ void add(int bin, uint64_t mass) {
    const auto bottom = static_cast<uint32_t>(mass);
    auto top = static_cast<uint32_t>(mass >> 32);
    if (bottom != 0 && atomicAdd(&low[bin], bottom) > ~bottom) ++top;
    if (top != 0) atomicAdd(&high[bin], top);
  }

  __device__ void clear() {
    for (int bin = thread(); bin < kBins; bin += threads()) low[bin] = high[bin] = 0;
  }

  __device__ void copy(const Histogram& other) {
    for (int bin = thread(); bin < kBins; bin += threads()) {
      low[bin] = other.low[bin];
      high[bin] = other.high[bin];
    }
    __syncthreads();
  }

  // Tokens that fall in no bin are left out.
  template <typename Tokens, typename BinOf, typename MassOf>
  __device__ void fill(const Tokens& tokens, const BinOf& bin_of, const MassOf& mass_of_logit) {
    clear();
    __syncthreads();
    tokens.for_own([&](TokenId /*token*/, float logit) {
      const int bin = bin_of(logit);
      if (bin < kBins) add(bin, mass_of_logit(logit));
    });
    __syncthreads();
  }

  // One warp finds the run of bins, and then the bin.
  __device__ Crossing crossing(const Quota& quota) const {
    constexpr int kRun = kBins / kWarp;
    static_assert(kRun <= kWarp);
    Crossing found;
    if (warp() == 0) {
      uint64_t mass = 0;
      // Each lane starts at another place, and so in another bank.
#pragma unroll 8
      for (int i = 0; i < kRun; ++i) mass += at(lane() * kRun + (lane() + i) % kRun);
      const Crossing run = crossing_in_warp(mass, quota);
      const int first = static_cast<int>(run.bin) * kRun;
      found = crossing_in_warp(lane() < kRun ? at(first + lane()) : 0, {run.missing});
      found.bin += first;
    }
    return of_first_thread(found);
  }
};

// Bins of equal width from a row's best logit down, for the first histogram of it.
struct EvenBins {
  // What lies further below the best seldom counts, and shares the last bin.
  static constexpr float kWidestSpan = 32;
  static constexpr float kNarrowestSpan = 1e-6F;

  float best;
  float per_logit;

  __device__ explicit EvenBins(const Extent& extent)
      : best(extent.best.logit),
        per_logit(kBins / fmaxf(fminf(best - extent.lowest, kWidestSpan), kNarrowestSpan)) {}

  // NaN and minus infinity have none.
  __device__ int operator()(float logit) const {
    return logit > kMinusInfinity ? static_cast<int>(fminf((best - logit) * per_logit, kBins - 1)) : kBins;
  }
};

// Integers in the order of the floats.
__device__ inline uint32_t key_of(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}
__device__ inline float logit_of(uint32_t key) {
  return __uint_as_float(key >> 31 != 0 ? key ^ 1U << 31 : ~key);
}

// The highest logit such that it and those above it meet the quota. The logits are finite.
template <typename Tokens, typename MassOf>
__device__ float cut_off(const Tokens& tokens, Quota quota, const MassOf& mass_of_logit,
                         Histogram& histogram) {
  const Extent extent = extent_of(tokens);
  uint32_t highest = key_of(extent.best.logit);
  for (uint32_t span = highest - key_of(extent.lowest); span > 0;) {
    int shift = 0;
    while (span >> shift >= kBins) ++shift;
    const auto bin_of = [&](float logit) {
      const uint32_t below = highest - key_of(logit);
      return below <= span ? static_cast<int>(below >> shift) : kBins;
    };
    histogram.fill(tokens, bin_of, mass_of_logit);
    const Crossing crossing = histogram.crossing(quota);
    highest -= static_cast<uint32_t>(crossing.bin) << shift;
    span = (1U << shift) - 1;
    quota = {crossing.missing};
  }
  return logit_of(highest);
}

}  // namespace tenon::gpu::sampling
