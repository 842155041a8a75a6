#pragma once

#include "backend/cuda/sample_cut_off.cuh"
#include "backend/cuda/sample_rules.cuh"

// The blocks that share a row of logits, and what they leave for each other.
namespace tenon::gpu::sampling {

// The sample's passes over the edited logits, in their order.
enum class Pass : uint8_t {
  kSurvey,
  kHistogram,  // for top-k, or else for top-p
  kRace,
  kSampled,
};

// What is known of a row between two rounds.
struct Progress {
  Pass pass = Pass::kSurvey;
  bool bans = true;  // until a survey shows that they leave no token
  // What the log-probabilities still need of the logits as they were given.
  bool needs_best = false;
  bool needs_sum = false;
  bool needs_rank = false;
  TokenId token = 0;
  Extent edited;
  Crossing crossing;
  Candidate given_best;
  float log_sum = 0;

  __device__ bool sums() const { return needs_sum && !needs_best; }
  __device__ bool ranks() const { return needs_rank && pass == Pass::kSampled; }
  __device__ bool is_done() const { return pass == Pass::kSampled && !needs_sum && !needs_rank; }
};

struct Sum {
  uint64_t mass = 0;
  uint64_t nans = 0;

  __device__ Sum operator+(const Sum& other) const { return {mass + other.mass, nans + other.nans}; }
};

// What one part finds in a round. Each field combines to the same bits in any order.
struct Tally {
  Extent given;
  Extent edited;
  int likelier;
  Sum sum;
  Runner winner;
};

// A block that has the row to itself is a team of one, whose memory is in shared memory.
struct Team {
  struct Header {
    Progress progress;
    int survivors;
  };
  static_assert(sizeof(Header) <= SampleScratch::kHeaderBytes && sizeof(Tally) <= SampleScratch::kTallyBytes);
  static_assert(sizeof(Candidate) == SampleScratch::kEntryBytes &&
                sizeof(Histogram) == size_t{kBins} * SampleScratch::kEntryBytes);

  std::byte* memory;
  SampleScratch layout;

  __device__ bool is_spread() const { return layout.parts > 1; }
  __device__ int part() const { return is_spread() ? block_y() : 0; }

  __device__ Header& header() const { return *reinterpret_cast<Header*>(memory); }
  __device__ Tally* tallies() const { return reinterpret_cast<Tally*>(memory + SampleScratch::kHeaderBytes); }
  __device__ Candidate* likeliest() const {
    return reinterpret_cast<Candidate*>(memory + layout.likeliest_offset());
  }
  __device__ Histogram& histogram() const {
    return *reinterpret_cast<Histogram*>(memory + layout.room_offset());
  }
  __device__ Candidate* survivors() const {
    return reinterpret_cast<Candidate*>(memory + layout.room_offset());
  }

  // Parts beyond the row's last piece get no tokens.
  __device__ Slice slice_of(float* logits) const {
    const int share = tiles_of(tiles_of(layout.width, kPieceHalves), layout.parts) * kPieceHalves;
    return {logits, part() * share, min((part() + 1) * share, layout.width)};
  }

  template <typename Value>
  __device__ void report(Value Tally::* field, const Value& value) const {
    if (thread() == 0) tallies()[part()].*field = value;
  }

  // Only the first warp gets the result.
  template <typename Value, typename Combine = Plus>
  __device__ Value combined(Value Tally::* field, Combine combine = {}) const {
    Value value{};
    if (warp() != 0) return value;
    for (int i = lane(); i < layout.parts; i += kWarp) value = combine(value, tallies()[i].*field);
    return across_warp(value, combine);
  }

  // Whether every other part has been here. If so, this block sees all that they wrote.
  __device__ bool arrives_last(int* counters) const {
    __syncthreads();
    if (!is_spread()) return true;
    bool is_last = false;
    if (thread() == 0) {
      __threadfence();
      is_last = atomicAdd(&counters[block_x()], 1) == layout.parts - 1;
      __threadfence();
      if (is_last) counters[block_x()] = 0;
    }
    return of_first_thread(is_last);
  }
};

}  // namespace tenon::gpu::sampling
