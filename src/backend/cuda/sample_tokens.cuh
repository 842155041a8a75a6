#pragma once

#include "backend/cuda/threads.cuh"

// Sets of tokens with their logits, which a block's threads share out, and the likeliest of such a set.
// A set's for_own(visit) calls visit(token, logit) for each token of the calling thread.
namespace tenon::gpu::sampling {

constexpr int kNoToken = 0x7fffffff;

struct Candidate {
  float logit = kMinusInfinity;
  TokenId token = kNoToken;

  // NaN beats nothing, not even the lack of a token.
  __device__ bool beats(const Candidate& other) const {
    return logit > other.logit || (logit == other.logit && token < other.token);
  }
  __device__ Candidate likelier(const Candidate& other) const { return other.beats(*this) ? other : *this; }
  // A row of NaN has no likeliest token, and gives token 0.
  __device__ Candidate or_nan() const { return token == kNoToken ? Candidate{NAN, 0} : *this; }
};

// Consecutive tokens of a row, from the start of a piece.
struct Slice {
  float* logits;
  int first;
  int end;

  __device__ bool contains(TokenId token) const { return token >= first && token < end; }

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
    for (int start = first + thread() * kPieceHalves; start < end; start += threads() * kPieceHalves) {
      const Floats piece = load_floats(logits + start);
#pragma unroll
      for (int i = 0; i < kPieceHalves; ++i) {
        if (start + i < end) visit(start + i, piece.values[i]);
      }
    }
  }
};

struct List {
  const Candidate* entries;
  int count;

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
#pragma unroll 1
    for (int i = thread(); i < count; i += threads()) visit(entries[i].token, entries[i].logit);
  }
};

// The tokens of a slice whose logits pass a test.
template <typename Test>
struct Filtered {
  Slice slice;
  Test passes;

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
    slice.for_own([&](TokenId token, float logit) {
      if (passes(logit)) visit(token, logit);
    });
  }
};

template <typename Test>
__device__ Filtered<Test> filter(const Slice& slice, const Test& passes) {
  return {slice, passes};
}

// `count` goes on past the capacity, which shows that the list is incomplete.
__device__ inline void append(Candidate candidate, Candidate* list, int& count, int capacity) {
  const int place = atomicAdd(&count, 1);
  if (place < capacity) list[place] = candidate;
}

// Uses the start of shared memory, as across_block does.
template <typename Value>
__device__ Value of_first_thread(Value value) {
  auto* shared = reinterpret_cast<Value*>(shared_memory());
  if (thread() == 0) *shared = value;
  __syncthreads();
  value = *shared;
  __syncthreads();
  return value;
}

struct Extent {
  Candidate best;
  float lowest = INFINITY;  // of the logits above minus infinity

  __device__ Extent operator+(const Extent& other) const {
    return {best.likelier(other.best), fminf(lowest, other.lowest)};
  }
};

template <typename Tokens>
__device__ Extent extent_of(const Tokens& tokens) {
  Extent extent;
  // A NaN counts as the best of all, so that it is sampled and the host learns of it.
  tokens.for_own([&](TokenId token, float logit) {
    extent = extent +
             Extent{{logit <= INFINITY ? logit : INFINITY, token}, logit > kMinusInfinity ? logit : INFINITY};
  });
  return across_block(extent, Plus(), Extent{});
}

// The shared memory of list_likeliest.
struct Shortlist {
  static constexpr int kCapacity = 128;
  static_assert(kMostListed <= kWarp && kWarp <= kCapacity);

  Candidate entries[kMostThreads];
  Candidate sorted[kMostListed];
  int count;

  // Sorts the likeliest `wanted` of the first `among` entries, by counting those that beat each.
  __device__ void sort(int among, int wanted) {
    if (thread() < wanted) sorted[thread()] = {};
    __syncthreads();
    if (thread() == 0) count = 0;
    for (int i = thread(); i < among; i += threads()) {
      const Candidate entry = entries[i];
      int place = 0;
      for (int other = 0; other < among; ++other) place += entries[other].beats(entry) ? 1 : 0;
      if (place < wanted && entry.token != kNoToken) sorted[place] = entry;
    }
    __syncthreads();
  }
};

// Thread i gets the token in place i of the `wanted` likeliest. The last place among any few tokens bounds
// the last place among all, and the best of each lane give a bound that few other tokens pass.
template <typename Tokens>
__device__ Candidate list_likeliest(const Tokens& tokens, int wanted, Shortlist& list) {
  Candidate own;
  tokens.for_own([&](TokenId token, float logit) { own = own.likelier({logit, token}); });
  list.entries[thread()] = own;
  __syncthreads();
  if (warp() == 0) {
    Candidate best = own;
    for (int i = lane() + kWarp; i < threads(); i += kWarp) best = best.likelier(list.entries[i]);
    list.entries[lane()] = best;
  }
  list.sort(kWarp, wanted);
  // A list that overflows gives a tighter bound for the next try.
  for (int found = Shortlist::kCapacity + 1; found > Shortlist::kCapacity;) {
    const Candidate bound = list.sorted[wanted - 1];
    if (!bound.beats(own)) {
      tokens.for_own([&](TokenId token, float logit) {
        const Candidate next{logit, token};
        if (next.beats({}) && !bound.beats(next))
          append(next, list.entries, list.count, Shortlist::kCapacity);
      });
    }
    __syncthreads();
    found = list.count;
    list.sort(min(found, Shortlist::kCapacity), wanted);
  }
  const Candidate placed = thread() < wanted ? list.sorted[thread()] : Candidate{};
  __syncthreads();
  return placed;
}

}  // namespace tenon::gpu::sampling
