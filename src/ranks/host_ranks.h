#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "ranks/ranks.h"
#include "ranks/stage.h"

namespace tenon {

// Ranks on this machine's processors. The caller's thread runs the last stage, where the logits are; each
// earlier stage has a thread of its own, so as many steps as there are stages can be under way.
class HostRanks final : public Ranks {
 public:
  // `plan` must outlive it. Without `kernels`, the reference back end does the work.
  HostRanks(const Plan& plan, const WeightSource& weights, const cpu::Kernels* kernels,
            const PlaceThread& place = {});
  ~HostRanks() override;
  HostRanks(const HostRanks&) = delete;
  HostRanks& operator=(const HostRanks&) = delete;

  void start(const Step& step) override;
  std::span<const Sampled> finish(const UseLogits& use) override;
  void read_probed(int rank, TensorId id, Range rows, float* to) override;
  void encode(std::span<const EncoderPass> passes) override;
  bool encodes_in_slices() const override { return !encoder_; }
  bool encode_slice(std::span<const EncoderPass> passes) override;
  void drop_slices() override { encoding_stage().rewind_encoder(); }
  void store_adapter(int slot, const AdapterWeights& weights) override;
  std::vector<RankProgress> progress() const override;
  SamplerRoom sampler_room() override;

 private:
  void drive(Stage& stage, const std::stop_token& stop);
  Stage& encoding_stage() { return encoder_ ? *encoder_ : stages_.front(); }

  const Plan& plan_;
  std::deque<Stage> stages_;
  std::optional<Stage> encoder_;
  const Step* draft_ = nullptr;  // started, and of no concern to the earlier stages

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::deque<const Step*> steps_;  // started and not finished
  size_t finished_ = 0;
  std::vector<std::jthread> drivers_;
};

}  // namespace tenon
