#include "ranks/stage.h"

#include <algorithm>
#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "base/machine.h"
#include "ranks/load/weight_loader.h"

namespace tenon {

namespace {

std::vector<host::Tail> tails_of(const Plan& plan, Range ranks) {
  const Seat seat = plan.ranks[ranks.begin].program.seat;
  if (plan.encoder_ranks().contains(ranks.begin)) return std::vector<host::Tail>(ranks.size());
  std::vector<const Program*> programs;
  for (const Plan::Rank& rank : plan.ranks_in(plan.ranks_of_stage(seat.stage)))
    programs.push_back(&rank.program);
  const std::vector<host::Tail> all = host::find_tails(programs);
  return {all.begin() + seat.rank, all.begin() + seat.rank + ranks.size()};
}

}  // namespace

Cores cores_of(const Plan& plan, int process) {
  int threads = 0;
  for (const PlanReport::Rank& rank : plan.report.ranks)
    threads += rank.process == process ? rank.threads : 0;
  return threads > usable_processors() ? Cores::kShared : Cores::kOwn;
}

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
      cursors_(ranks_.begin(), ranks_.end()),
      tails_(tails_of(plan, ranks)),
      pools_(ranks_.size()),
      backends_(ranks_.size()) {}

void Stage::load(const WeightSource& weights, const cpu::Kernels* kernels) {
  threads_.run([&](int index) {
    const Plan::Rank& rank = ranks_[index];
    if (place_) place_(first_rank_ + index);
    ThreadPool& pool = *(pools_[index] = std::make_unique<ThreadPool>(rank.threads, cores_));
    if (kernels != nullptr) {
      backends_[index] =
          std::make_unique<CpuBackend>(rank.program, rank.layout, exchanges_, *kernels, pool, tails_[index]);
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

void Stage::encode(std::span<const EncoderPass> passes, const UseFeatures& use) {
  while (!encode_slice(passes, use)) {
  }
}

bool Stage::encode_slice(std::span<const EncoderPass> passes, const UseFeatures& use) {
  const std::lock_guard lock(turn_);
  const Program& program = ranks_.front().program;
  if (program.body_begin == std::ssize(program.ops)) place_caller();
  const std::span cursors = std::span(cursors_).first(replicas_ ? passes.size() : cursors_.size());
  const bool all_exchange = std::ranges::all_of(cursors, &EncoderCursor::is_at_exchange);
  threads_.run([&](int rank) {
    if (rank >= std::ssize(cursors)) return;
    EncoderCursor& cursor = cursors[rank];
    if (cursor.is_done() || (cursor.is_at_exchange() && !all_exchange)) return;
    const EncoderPass& pass = passes[replicas_ ? rank : 0];
    const RowsView features = cursor.run_slice(*backends_[rank], pass.step);
    if (cursor.is_done() && (replicas_ || rank == 0)) use(pass.blocks, features);
  });
  if (!std::ranges::all_of(cursors, &EncoderCursor::is_done)) return false;
  rewind_encoder();
  return true;
}

void Stage::store_features(FeatureBlocks blocks, RowsView features) {
  for (const std::unique_ptr<Backend>& backend : backends_) backend->store_features(blocks, features);
}

void Stage::store_adapter(int slot, const AdapterWeights& weights) {
  for (const std::unique_ptr<Backend>& backend : backends_) backend->store_adapter(slot, weights);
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
