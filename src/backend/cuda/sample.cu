// Samples tokens and finds log-probabilities, in rounds. In a round each part of a row goes over its own
// slice, and the last to finish combines what all have found. A launch is one round, except that in the last
// launch that block goes on alone until the row is done.

#include "backend/activations.h"
#include "backend/cuda/kernels.cuh"
#include "backend/cuda/sample_team.cuh"

namespace tenon::gpu {
namespace {

using namespace sampling;

constexpr int kLogitsForEachThread = 64;
// With more, the wider warps of AMD's cards would have too few registers.
constexpr int kMostRowThreads = kWarp == 32 ? kMostThreads : kMostThreads / 2;

// Enough for a survey, a histogram and a race. Only the rank of a token so sampled is then left, if it is
// asked for and the token is not the likeliest, which does not repay a launch in every step.
constexpr int kSpreadLaunches = 3;

struct SampleLaunch {
  Sample op;
  bool is_first;
  bool is_last;
};

// What a block knows of its row. It is kept in shared memory, which leaves the registers to the passes.
struct Row {
  DeviceSample request;
  float* logits;
  int width;
  TokenId own_token;  // if the sample counts it
  const LogitEdit* edits;
  Sampled* sampled;
  Team team;
  // A round reads `now`, and its first thread writes `next`.
  Progress now;
  Progress next;

  Histogram histogram;
  alignas(16) std::byte own_scratch[SampleScratch{kNoToken, 1}.row_bytes()];
  union {
    float originals[kMostEdits + 1];
    Shortlist shortlist;
  };

  __device__ Team alone() { return {own_scratch, {width, 1}}; }
  __device__ Slice slice() const { return team.slice_of(logits); }
  __device__ bool has_top_k() const { return request.top_k > 0 && request.top_k < width; }
  __device__ bool has_cut_off() const { return has_top_k() || request.top_p < 1; }
  __device__ int listed() const { return min(request.listed, width); }
  // A prompt may hold a token that has no logit.
  __device__ float logit_at(TokenId token) const { return token < width ? logits[token] : kMinusInfinity; }

  template <typename Use>
  __device__ void while_edited(const Slice& tokens, const Use& use) {
    with_edits(request, edits, own_token, now.bans, tokens, originals, use);
  }
};

constexpr int kSampleSharedBytes = kBlockScratch<Runner> + sizeof(Row);

// Whether the histogram leaves a logit undecided. With top-k all that may be in are, because top-p then needs
// their sum.
struct IsUndecided {
  EvenBins bins;
  int last;
  int first;

  __device__ explicit IsUndecided(const Row& row)
      : bins(row.now.edited),
        last(static_cast<int>(row.now.crossing.bin)),
        first(row.has_top_k() ? 0 : last) {}

  __device__ bool operator()(float logit) const { return bins(logit) >= first && bins(logit) <= last; }
};

// The undecided tokens, from their list or, if that has overflowed, from the whole row. One plain loop serves
// both, since a second copy of the rules for so rare a case would double the kernel.
struct Survivors {
  const Row& row;

  __device__ int count() const { return row.team.header().survivors; }
  __device__ bool overflows() const { return count() > row.team.layout.most_survivors(); }

  template <typename Visit>
  __device__ void for_own(const Visit& visit) const {
    const IsUndecided is_undecided(row);
    const bool is_listed = !overflows();
    const int end = is_listed ? count() : row.width;
#pragma unroll 1
    for (int i = thread(); i < end; i += threads()) {
      const Candidate next = is_listed ? row.team.survivors()[i] : Candidate{row.logits[i], i};
      if (is_undecided(next.logit)) visit(next.token, next.logit);
    }
  }
};

__device__ void tally_histogram(Row& row) {
  const Extent& extent = row.now.edited;
  const Weights weights(row.request, extent.best.logit);
  const bool counts = row.has_top_k();
  Histogram& own = row.histogram;
  own.fill(row.slice(), EvenBins(extent), [&](float logit) { return counts ? 1 : mass_of(weights(logit)); });
  if (!row.team.is_spread()) return;
  for (int bin = thread(); bin < kBins; bin += threads()) row.team.histogram().add(bin, own.at(bin));
}

// Lists the undecided tokens, and races those that are surely in.
__device__ void tally_race(const Row& row) {
  const Team& team = row.team;
  const Progress& now = row.now;
  if (row.has_cut_off()) {
    filter(row.slice(), IsUndecided(row)).for_own([&](TokenId token, float logit) {
      append({logit, token}, team.survivors(), team.header().survivors, team.layout.most_survivors());
    });
  }
  Runner winner;
  if (!row.has_top_k()) {
    const EvenBins bins(now.edited);
    const auto end = static_cast<int>(now.crossing.bin);
    winner = race(filter(row.slice(), [&](float logit) { return bins(logit) < end; }),
                  Weights(row.request, now.edited.best.logit), row.request.stream, now.edited.best.token);
  }
  team.report(&Tally::winner, winner);
}

__device__ void tally_sample(Row& row) {
  const Progress& now = row.now;
  // The survey for the log-probabilities has served for both.
  if (now.pass == Pass::kSampled || (now.needs_best && !has_edits(row.request))) return;
  row.while_edited(row.slice(), [&] {
    if (now.pass == Pass::kSurvey) {
      row.team.report(&Tally::edited, extent_of(row.slice()));
    } else if (now.pass == Pass::kHistogram) {
      tally_histogram(row);
    } else {
      tally_race(row);
    }
  });
}

__device__ void tally_logprobs(Row& row) {
  const Team& team = row.team;
  const Progress& now = row.now;
  if (now.needs_best) {
    const Extent extent = extent_of(row.slice());
    team.report(&Tally::given, extent);
    team.report(&Tally::edited, extent);
  }
  if (now.sums()) {
    const float best = now.given_best.logit;
    Sum sum;
    row.slice().for_own([&](TokenId /*token*/, float logit) {
      const float weight = numeric::exp(logit - best);
      sum = sum + (weight >= 0 ? Sum{mass_of(weight), 0} : Sum{0, 1});
    });
    team.report(&Tally::sum, across_block(sum, Plus(), Sum{}));
    if (const int listed = row.listed(); listed > 0) {
      const Candidate placed = list_likeliest(row.slice(), listed, row.shortlist);
      if (thread() < listed) team.likeliest()[team.part() * listed + thread()] = placed;
    }
  }
  if (now.ranks()) {
    const Candidate chosen{row.logit_at(now.token), now.token};
    int likelier = 0;
    row.slice().for_own(
        [&](TokenId token, float logit) { likelier += Candidate{logit, token}.beats(chosen) ? 1 : 0; });
    team.report(&Tally::likelier, across_block(likelier, Plus(), 0));
  }
}

__device__ void conclude_survey(Row& row) {
  const Extent extent = row.team.combined(&Tally::edited);
  if (thread() != 0) return;
  Progress& next = row.next;
  const Candidate best = extent.best.or_nan();
  next.edited = extent;
  next.token = best.token;
  if (best.logit == kMinusInfinity && next.bans) {
    next.bans = false;
  } else if (row.request.temperature < kGreedyBelow || !(fabsf(best.logit) <= FLT_MAX)) {
    next.pass = Pass::kSampled;
  } else {
    next.pass = row.has_cut_off() ? Pass::kHistogram : Pass::kRace;
  }
}

__device__ void conclude_histogram(Row& row) {
  const DeviceSample& request = row.request;
  if (row.team.is_spread()) row.histogram.copy(row.team.histogram());
  const Crossing crossing = row.histogram.crossing(
      row.has_top_k() ? Quota{static_cast<uint64_t>(request.top_k)} : Quota{0, request.top_p});
  if (thread() != 0) return;
  row.next.crossing = crossing;
  row.next.pass = Pass::kRace;
}

// Finds the exact cut-off among the survivors, and races those above it.
__device__ Runner race_survivors(Row& row) {
  const Survivors tokens{row};
  const DeviceSample& request = row.request;
  const Progress& now = row.now;
  Weights weights(request, now.edited.best.logit);
  if (row.has_top_k()) {
    weights.least_logit = cut_off(
        tokens, {static_cast<uint64_t>(request.top_k)}, [](float /*logit*/) { return 1; }, row.histogram);
  }
  if (request.top_p < 1) {
    weights.least_logit = cut_off(
        tokens, row.has_top_k() ? Quota{0, request.top_p} : Quota{now.crossing.missing},
        [&](float logit) { return mass_of(weights(logit)); }, row.histogram);
  }
  return race(tokens, weights, request.stream, now.edited.best.token);
}

__device__ void conclude_race(Row& row) {
  Runner winner;
  if (row.has_cut_off()) {
    // The list has its logits as they were edited.
    const Slice reread{row.logits, 0, Survivors{row}.overflows() ? row.width : 0};
    row.while_edited(reread, [&] { winner = race_survivors(row); });
  }
  winner = Earlier()(winner, row.team.combined(&Tally::winner, Earlier()));
  if (thread() != 0) return;
  // Otherwise the favourite stays, as it does on the host when min-p rules out every token.
  if (winner.token != kNoToken) row.next.token = static_cast<TokenId>(winner.token);
  row.next.pass = Pass::kSampled;
}

__device__ void conclude_sample(Row& row) {
  const Progress& now = row.now;
  if (now.pass == Pass::kSurvey) {
    conclude_survey(row);
  } else if (now.pass == Pass::kHistogram) {
    conclude_histogram(row);
  } else if (now.pass == Pass::kRace) {
    conclude_race(row);
  }
}

__device__ float logprob_of(float logit, const Progress& progress) {
  return (logit - progress.given_best.logit) - progress.log_sum;
}

__device__ void conclude_logprobs(Row& row) {
  const Team& team = row.team;
  const Progress& now = row.now;
  Progress& next = row.next;
  if (now.needs_best) {
    const Extent extent = team.combined(&Tally::given);
    if (thread() == 0) {
      next.given_best = extent.best;
      next.needs_best = false;
    }
  }
  if (now.sums()) {
    const Sum sum = team.combined(&Tally::sum);
    if (thread() == 0) {
      const double total = static_cast<double>(sum.mass) / (uint64_t{1} << kMassBits);
      next.log_sum = sum.nans > 0 ? NAN : static_cast<float>(log(total));
      next.needs_sum = false;
    }
    if (const int listed = row.listed(); listed > 0) {
      const Candidate placed =
          list_likeliest(List{team.likeliest(), team.layout.parts * listed}, listed, row.shortlist).or_nan();
      if (thread() < listed)
        row.sampled->likeliest[thread()] = {placed.token, logprob_of(placed.logit, next)};
    }
  }
  // The likeliest token needs no round for its rank.
  const int likelier = now.ranks() ? team.combined(&Tally::likelier) : 0;
  if (thread() == 0 && next.ranks() && (now.ranks() || next.token == next.given_best.token)) {
    row.sampled->rank = likelier + 1;
    next.needs_rank = false;
  }
}

__device__ Progress first_progress(const DeviceSample& request) {
  Progress progress;
  progress.pass = request.kind == DeviceSample::Kind::kScore ? Pass::kSampled : Pass::kSurvey;
  progress.token = request.token;
  progress.needs_best = progress.needs_sum = progress.needs_rank =
      request.listed != DeviceSample::kNoLogprobs;
  return progress;
}

__device__ void take_up(Row& row, const SampleLaunch& launch) {
  const Sample& op = launch.op;
  const SampleScratch layout{op.width, op.parts};
  row.width = op.width;
  const Team team =
      op.parts > 1 ? Team{op.scratch + int64_t{layout.row_bytes()} * block_x(), layout} : row.alone();
  const DeviceSample request = op.samples[block_x()];
  row.now = row.next = launch.is_first ? first_progress(request) : team.header().progress;
  row.request = request;
  row.team = team;
  row.logits = op.logits.row(block_x());
  row.own_token = request.counts_own_token != 0 ? op.tokens[op.token_rows[block_x()]] : kNoToken;
  row.edits = op.edits + request.first_edit;
  row.sampled = op.sampled + block_x();
  row.alone().header().survivors = 0;
}

__global__ void __launch_bounds__(kMostRowThreads) sample(const SampleLaunch launch) {
  follow_previous_kernel();
  Row& row = *reinterpret_cast<Row*>(shared_memory() + kBlockScratch<Runner>);
  if (thread() == 0) take_up(row, launch);
  __syncthreads();
  if (row.request.kind == DeviceSample::Kind::kOnHost || (!launch.is_first && row.now.is_done())) return;
  // No part adds to either before the next launch.
  if (launch.is_first && row.team.is_spread() && block_y() == 0) {
    if (row.has_cut_off()) row.team.histogram().clear();
    if (thread() == 0) row.team.header().survivors = 0;
  }
  const Progress& next = row.next;
  while (true) {
    tally_logprobs(row);
    tally_sample(row);
    if (!row.team.arrives_last(launch.op.counters)) return;
    conclude_sample(row);
    conclude_logprobs(row);
    __syncthreads();
    if (next.is_done() || !launch.is_last) break;
    if (thread() == 0) {
      row.now = next;
      row.team = row.alone();
    }
    __syncthreads();
  }
  if (thread() != 0) return;
  row.team.header().progress = next;
  if (!next.is_done()) return;
  const float logit = row.logit_at(next.token);
  row.sampled->token = next.token;
  row.sampled->logprob = row.request.listed == DeviceSample::kNoLogprobs ? logit : logprob_of(logit, next);
}

__global__ void __launch_bounds__(kMostRowThreads) adjust_logits(const AdjustLogits op) {
  follow_previous_kernel();
  float* logits = op.logits.row(block_x());
#pragma unroll 4
  for (int token = thread(); token < op.width; token += threads()) {
    const float scaled = logits[token] * op.scale;
    logits[token] = op.soft_cap != 0 ? numeric::soft_cap(scaled, op.soft_cap) : scaled;
  }
  __syncthreads();
  for (int i = thread(); i < op.banned_count; i += threads()) logits[op.banned[i]] = kMinusInfinity;
}

int threads_of_row(int width) { return threads_for(tiles_of(width, kLogitsForEachThread), kMostRowThreads); }

}  // namespace

Status prepare_sample() {
  return first_failure({load_kernel(sample, kSampleSharedBytes), load_kernel(adjust_logits, 0)});
}

// A part has the threads of a whole row, since it may have to finish the row.
Status enqueue(const Queue& queue, const Sample& op) {
  if (op.parts < 1 || op.parts > kMostSampleParts) return TENON_API(ErrorInvalidValue);
  const int launches = op.parts > 1 ? kSpreadLaunches : 1;
  Status status = kSuccess;
  for (int i = 0; i < launches && status == kSuccess; ++i) {
    status = launch(queue, sample, dim3(op.rows, op.parts), threads_of_row(op.width), kSampleSharedBytes,
                    SampleLaunch{op, i == 0, i == launches - 1});
  }
  return status;
}

Status enqueue(const Queue& queue, const AdjustLogits& op) {
  return launch(queue, adjust_logits, dim3(op.rows), threads_of_row(op.width), 0, op);
}

}  // namespace tenon::gpu
