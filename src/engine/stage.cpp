#include "engine/stage.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "engine/weight_loader.h"

namespace tenon {

Stage::Stage(const Plan& plan, int index, Cores cores, PlaceThread place, Stage* previous)
    : communicator_(plan.report.tensor_parallel_size, cores,
                    previous != nullptr ? &previous->communicator_ : nullptr),
      threads_(plan.report.tensor_parallel_size, cores),
      first_rank_(index * plan.report.tensor_parallel_size),
      ranks_(std::span(plan.ranks).subspan(first_rank_, plan.report.tensor_parallel_size)),
      cores_(cores),
      place_(std::move(place)),
      pools_(ranks_.size()),
      backends_(ranks_.size()) {}

void Stage::load(const WeightSource& weights, const cpu::Kernels* kernels) {
  threads_.run([&](int index) {
    const Plan::Rank& rank = ranks_[index];
    if (place_) place_(first_rank_ + index);
    ThreadPool& pool = *(pools_[index] = std::make_unique<ThreadPool>(rank.threads, cores_));
    if (kernels != nullptr) {
      backends_[index] =
          std::make_unique<CpuBackend>(rank.program, rank.layout, communicator_, *kernels, pool);
    } else {
      backends_[index] = std::make_unique<ReferenceBackend>(rank.program, rank.layout, communicator_);
    }
    load_weights(rank, weights, pool, *backends_[index]);
  });
}

void Stage::run_body(const Step& step) {
  // Steps come from another thread than loading did.
  if (place_) std::exchange(place_, nullptr)(first_rank_);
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
