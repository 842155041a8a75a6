#include "ranks/stage.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "ranks/load/weight_loader.h"

namespace tenon {
namespace {

// A slice ends before each Norm, which every rank has, in the same place among its exchanges.
std::vector<std::vector<int>> slice_ends_of(std::span<const Plan::Rank> ranks) {
  std::vector<std::vector<int>> all;
  for (const Plan::Rank& rank : ranks) {
    std::vector<int>& ends = all.emplace_back();
    for (int index = 1; index < rank.program.body_begin; ++index) {
      if (std::holds_alternative<op::Norm>(rank.program.ops[index])) ends.push_back(index);
    }
    ends.push_back(rank.program.body_begin);
    TENON_ASSERT(ends.size() == all.front().size());
  }
  return all;
}

}  // namespace

Stage::Stage(const Plan& plan, Range ranks, Cores cores, PlaceThread place, Stage* previous,
             Communicator* across)
    : replicas_(plan.media && plan.media->replicas > 1),
      communicator_(ranks.size(), cores, previous != nullptr ? &previous->communicator_ : nullptr),
      exchanges_(across != nullptr ? *across : communicator_),
      threads_(ranks.size(), cores),
      first_rank_(ranks.begin),
      ranks_(std::span(plan.ranks).subspan(ranks.begin, ranks.size())),
      cores_(cores),
      place_(std::move(place)),
      slice_ends_(slice_ends_of(ranks_)),
      pools_(ranks_.size()),
      backends_(ranks_.size()) {}

void Stage::load(const WeightSource& weights, const cpu::Kernels* kernels) {
  threads_.run([&](int index) {
    const Plan::Rank& rank = ranks_[index];
    if (place_) place_(first_rank_ + index);
    ThreadPool& pool = *(pools_[index] = std::make_unique<ThreadPool>(rank.threads, cores_));
    if (kernels != nullptr) {
      backends_[index] = std::make_unique<CpuBackend>(rank.program, rank.layout, exchanges_, *kernels, pool);
    } else {
      backends_[index] = std::make_unique<ReferenceBackend>(rank.program, rank.layout, exchanges_);
    }
    load_weights(rank, weights, pool, *backends_[index]);
  });
}

// Work comes from another thread than loading did.
void Stage::place_caller() {
  if (place_) std::exchange(place_, nullptr)(first_rank_);
}

void Stage::encode(std::span<const EncoderPass> passes, const UseFeatures& use, std::optional<int> slice) {
  const std::lock_guard lock(turn_);
  const Program& program = ranks_.front().program;
  if (program.body_begin == std::ssize(program.ops)) place_caller();
  threads_.run([&](int rank) {
    const size_t own = replicas_ ? rank : 0;
    if (own >= passes.size()) return;
    const std::vector<int>& ends = slice_ends_[rank];
    const Range ops{slice > 0 ? ends[*slice - 1] : 0, slice ? ends[*slice] : ends.back()};
    const RowsView features = backends_[rank]->run_encoder(passes[own].step, ops);
    if (ops.end == ends.back() && (replicas_ || rank == 0)) use(passes[own].slot, features);
  });
}

void Stage::store_features(BlockId slot, RowsView features) {
  for (const std::unique_ptr<Backend>& backend : backends_) backend->store_features(slot, features);
}

void Stage::run_body(const Step& step) {
  const std::lock_guard lock(turn_);
  place_caller();
  threads_.run([&](int rank) { backends_[rank]->run_body(step); });
}

RowsView Stage::run_head(const Step& step, Range chunk) {
  RowsView logits;
  threads_.run([&](int rank) {
    const RowsView result = backends_[rank]->run_head(step, chunk);
    if (rank == 0) logits = result;
  });
  return logits;
}

}  // namespace tenon
