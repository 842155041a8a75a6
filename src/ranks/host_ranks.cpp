#include "ranks/host_ranks.h"

#include <future>

#include <utility>

namespace tenon {

HostRanks::HostRanks(const Plan& plan, const WeightSource& weights, const cpu::Kernels* kernels,
                     const PlaceThread& place)
    : plan_(plan) {
  const Cores cores = cores_of(plan);
  for (int index = 0; index < plan.stages(); ++index) {
    stages_.emplace_back(plan, plan.ranks_of_stage(index), cores, place,
                         index == 0 ? nullptr : &stages_.back());
  }
  // On other threads, so that the caller's is not left bound to a node.
  std::vector<std::future<void>> loads;
  const auto start_loading = [&](Stage& stage) {
    loads.push_back(std::async(std::launch::async, [&] { stage.load(weights, kernels); }));
  };
  for (Stage& stage : stages_) start_loading(stage);
  if (!plan.encoder_ranks().empty())
    start_loading(encoder_.emplace(plan, plan.encoder_ranks(), cores, place, nullptr));
  for (std::future<void>& load : loads) load.get();

  for (int index = 0; index + 1 < plan.stages(); ++index) {
    drivers_.emplace_back([this, index](const std::stop_token& stop) { drive(stages_[index], stop); });
  }
}

HostRanks::~HostRanks() {
  while (!steps_.empty()) finish([](RowsView /*logits*/, Range /*chunk*/) {});
}

void HostRanks::drive(Stage& stage, const std::stop_token& stop) {
  for (size_t done = 0;; ++done) {
    std::unique_lock lock(mutex_);
    if (!started_.wait(lock, stop, [&] { return done < finished_ + steps_.size(); })) return;
    const Step& step = *steps_[done - finished_];
    lock.unlock();
    stage.run_body(step);
  }
}

void HostRanks::start(const Step& step) {
  if (step.drafts) {
    TENON_ASSERT(steps_.empty());
    draft_ = &step;
    return;
  }
  const std::lock_guard lock(mutex_);
  steps_.push_back(&step);
  started_.notify_all();
}

std::span<const Sampled> HostRanks::finish(const UseLogits& use) {
  const Step& step = draft_ != nullptr ? *std::exchange(draft_, nullptr) : *steps_.front();
  Stage& last = stages_.back();
  last.run_body(step);
  if (!step.drafts) {
    const std::lock_guard lock(mutex_);
    steps_.pop_front();
    ++finished_;
  }
  run_head_in_chunks(last, step, plan_.bounds.logit_rows, use);
  return {};
}

void HostRanks::read_probed(int rank, TensorId id, Range rows, float* to) {
  const Seat& seat = plan_.ranks[rank].program.seat;
  const RowsView all = stages_[seat.stage].probed(seat.rank, id);
  for (int row = rows.begin; row < rows.end; ++row) to = std::ranges::copy(all[row], to).out;
}

void HostRanks::encode(std::span<const EncoderPass> passes) {
  while (!encode_slice(passes)) {
  }
}

bool HostRanks::encode_slice(std::span<const EncoderPass> passes) {
  const auto store = [&](FeatureBlocks blocks, RowsView features) {
    for (Stage& stage : stages_) stage.store_features(blocks, features);
  };
  return encoding_stage().encode_slice(passes, store);
}

void HostRanks::store_adapter(int slot, const AdapterWeights& weights) {
  for (Stage& stage : stages_) stage.store_adapter(slot, weights);
}

std::vector<RankProgress> HostRanks::progress() const {
  std::vector<RankProgress> ranks;
  for (const Stage& stage : stages_) stage.append_progress(ranks);
  if (encoder_) encoder_->append_progress(ranks);
  return ranks;
}

SamplerRoom HostRanks::sampler_room() {
  return {stages_.back().pool(), reinterpret_cast<float*>(stages_.back().host_arena().data() +
                                                          plan_.sampling_rank().layout.sampler_offset)};
}

}  // namespace tenon
