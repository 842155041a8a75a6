// Chooses each token's experts, and groups the routed rows by expert. A decoding step with few rows does both
// in one launch.

#include "backend/cuda/kernels.cuh"
#include "backend/cuda/threads.cuh"
#include "backend/routing_rules.h"

namespace tenon::gpu {
namespace {

using numeric::index_of;
using numeric::RouteKey;

constexpr int kThreads = 512;
constexpr int kMostKeyBytes = 48 * 1024;
// Each thread of a lone block then reads all of the routed rows, which is sooner done than a launch.
constexpr int kMostRowsOfOneBlock = 32;
constexpr int kLeastRowsOfThread = 16;
static_assert(kMaxExpertsPerToken <= kWarp);

// Those of the experts, and then those of their groups.
TENON_PORTABLE int keys_of_warp(const Routing& routing) { return routing.experts + routing.groups; }

// A warp's choice for one token. A lane touches only every kWarp-th key, so none waits for another's writes.
class Choice {
 public:
  __device__ Choice(const Route& op, int token)
      : op_(op),
        routing_(op.routing),
        token_(token),
        keys_(reinterpret_cast<RouteKey*>(shared_memory()) + warp() * keys_of_warp(op.routing)) {}

  __device__ void make() const {
    for (int expert = lane(); expert < routing_.experts; expert += kWarp)
      keys_[expert] = numeric::route_key(score(expert), expert);
    if (routing_.top_groups < routing_.groups) drop_worse_groups();

    // Lane k takes the k-th best.
    int own = routing_.experts;
    float top = 0;
    RouteKey last = kNoKey;
    for (int k = 0; k < routing_.top_k; ++k) {
      last = best_below(last, keys_, 0, routing_.experts);
      if (k == 0) top = logit(index_of(last));
      if (k == lane()) own = index_of(last);
    }
    int lower = 0;
    for (int mask = 1; mask < kWarp && mask < 2 * routing_.top_k; ++mask)
      lower += of_other_lane(own, mask) < own ? 1 : 0;

    const bool has_one = lane() < routing_.top_k;
    const float own_score = has_one ? numeric::share_score(routing_, logit(own), top) : 0;
    float share = own_score / total(own_score, top) * routing_.scale;
    if (!has_one) return;
    if (op_.expert_scales != nullptr) share *= op_.expert_scales[own];
    const bool is_padding = op_.cache_places != nullptr && op_.cache_places[token_].block < 0;
    op_.chosen[token_ * routing_.top_k + lower] = is_padding ? routing_.experts : own;
    op_.shares.row(token_)[lower] = share;
  }

 private:
  static constexpr RouteKey kNoKey = 0;

  __device__ float logit(int expert) const { return op_.logits.row(token_)[expert]; }
  __device__ float score(int expert) const {
    const float plain = numeric::choice_score(routing_, logit(expert));
    return op_.choice_bias != nullptr ? plain + op_.choice_bias[expert] : plain;
  }

  // Below kNoKey, it is the best of all.
  __device__ static RouteKey best_below(RouteKey last, const RouteKey* keys, int begin, int end) {
    RouteKey best = kNoKey;
    for (int index = begin / kWarp * kWarp + lane(); index < end; index += kWarp) {
      if (index >= begin && keys[index] <= last - 1) best = Larger()(best, keys[index]);
    }
    return across_warp(best, Larger());
  }

  __device__ void drop_worse_groups() const {
    const int size = routing_.experts / routing_.groups;
    RouteKey* ratings = keys_ + routing_.experts;
    for (int group = 0; group < routing_.groups; ++group) {
      const RouteKey first = best_below(kNoKey, keys_, group * size, (group + 1) * size);
      const RouteKey second = best_below(first, keys_, group * size, (group + 1) * size);
      if (group % kWarp == lane())
        ratings[group] = numeric::route_key(score(index_of(first)) + score(index_of(second)), group);
    }
    RouteKey last = kNoKey;
    for (int place = 0; place < routing_.groups; ++place) {
      last = best_below(last, ratings, 0, routing_.groups);
      for (int expert = lane(); expert < routing_.experts && place >= routing_.top_groups; expert += kWarp) {
        if (expert / size == index_of(last)) keys_[expert] = kNoKey;
      }
    }
  }

  __device__ float total(float own_score, float top) const {
    if (routing_.normalizes) return numeric::kLeastScoreSum + across_warp(own_score, Plus());
    if (routing_.score == Routing::Score::kSigmoid) return 1;
    float sum = 0;
    for (int expert = lane(); expert < routing_.experts; expert += kWarp)
      sum += numeric::share_score(routing_, logit(expert), top);
    return across_warp(sum, Plus());
  }

  const Route& op_;
  const Routing& routing_;
  int token_;
  RouteKey* keys_;
};

// One expert's part in some consecutive choices. The expert after the last stands for padding.
struct Choices {
  const Route& op;
  int expert;
  int begin;
  int end;

  __device__ int count_lower() const {
    return count([&](int chosen) { return chosen < expert; });
  }
  __device__ int count_own() const {
    return count([&](int chosen) { return chosen == expert; });
  }

  __device__ void place_from(int row) const {
    for (int index = begin; index < end; ++index) {
      if (op.chosen[index] != expert) continue;
      op.places[index] = row;
      op.sources[row++] = index / op.routing.top_k;
    }
  }

  template <typename Test>
  __device__ int count(const Test& test) const {
    int found = 0;
    for (int index = begin; index < end; ++index) found += test(op.chosen[index]) ? 1 : 0;
    return found;
  }
};

__global__ void __launch_bounds__(kThreads) choose(const Route op) {
  follow_previous_kernel();
  const int warps = threads() / kWarp;
  for (int token = block_x() * warps + warp(); token < op.rows; token += static_cast<int>(gridDim.x) * warps)
    Choice(op, token).make();
  if (op.rows > kMostRowsOfOneBlock) return;
  __syncthreads();
  for (int expert = thread(); expert <= op.routing.experts; expert += threads()) {
    const Choices all{op, expert, 0, op.rows * op.routing.top_k};
    const int start = all.count_lower();
    op.starts[expert] = start;
    all.place_from(start);
  }
}

// A block for each expert.
__global__ void __launch_bounds__(kThreads) group_by_expert(const Route op) {
  follow_previous_kernel();
  const int routed = op.rows * op.routing.top_k;
  const int share = tiles_of(routed, threads());
  const Choices own{op, block_x(), thread() * share, min(routed, (thread() + 1) * share)};
  int row = across_block(own.count_lower(), Plus(), 0);
  if (thread() == 0) op.starts[block_x()] = row;

  const int count = own.count_own();
  const int in_warp = sum_of_earlier_lanes(count);
  auto* warps = reinterpret_cast<int*>(shared_memory());
  if (lane() == kWarp - 1) warps[warp()] = in_warp + count;
  __syncthreads();
  for (int earlier = 0; earlier < warp(); ++earlier) row += warps[earlier];
  if (count > 0) own.place_from(row + in_warp);
}

}  // namespace

Status prepare_routing() {
  return first_failure(
      {load_kernel(choose, kMostKeyBytes), load_kernel(group_by_expert, kBlockScratch<int>)});
}

Status enqueue(const Queue& queue, const Route& op) {
  if (op.rows == 0) return kSuccess;
  const bool in_one_block = op.rows <= kMostRowsOfOneBlock;
  const int warp_bytes = static_cast<int>(sizeof(RouteKey)) * keys_of_warp(op.routing);
  const int wanted = op.rows + op.routing.experts / kWarp;
  const int warps = clamped(kMostKeyBytes / warp_bytes, 1, clamped(wanted, 1, kThreads / kWarp));
  const Status status = launch(queue, choose, dim3(in_one_block ? 1 : tiles_of(op.rows, warps)),
                               warps * kWarp, warps * warp_bytes, op);
  if (status != kSuccess || in_one_block) return status;
  return launch(queue, group_by_expert, dim3(op.routing.experts + 1),
                threads_for(op.rows * op.routing.top_k / kLeastRowsOfThread, kThreads), kBlockScratch<int>,
                op);
}

}  // namespace tenon::gpu
