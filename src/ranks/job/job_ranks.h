#pragma once

#include <deque>

#include "base/region.h"
#include "ranks/job/share.h"
#include "ranks/own_sampler_room.h"

namespace tenon {

// The ranks of a whole job, as the first process's engine sees them. Steps go to every part of every stage,
// and logits or samples come back.
class JobRanks final : public Ranks {
 public:
  // Loads this process's share. `job`, `plan`, `options` and `kernels` must outlive it.
  JobRanks(Job& job, const Plan& plan, const EngineOptions& options, const WeightSource& weights,
           const cpu::Kernels& kernels);
  ~JobRanks() override;
  JobRanks(const JobRanks&) = delete;
  JobRanks& operator=(const JobRanks&) = delete;

  bool samples_on_device() const override { return on_gpus_; }
  std::vector<KernelReport> kernel_reports() const override { return share_.kernel_reports(); }
  void start(const Step& step) override;
  std::span<const Sampled> finish(const UseLogits& use) override;
  void encode(std::span<const EncoderPass> passes) override;
  void store_adapter(int slot, const AdapterWeights& weights) override;
  std::vector<RankProgress> progress() const override;
  SamplerRoom sampler_room() override { return sampler_room_.room(); }

 private:
  struct Flight {
    const Step* step = nullptr;
    wire::Bytes order;
    std::vector<Links::Request> sends;  // one for each of the parts, once it has gone out
  };

  void send(Flight& flight, const Step& step);
  void take_results(Line part, const UseLogits& use);

  Job& job_;
  Links& links_;
  JobMap map_;
  bool on_gpus_;
  int vocabulary_;
  size_t logits_stride_;
  Region logits_;
  OwnSamplerRoom sampler_room_;
  std::vector<Line> parts_;  // the one with the sampling rank first
  std::deque<Flight> flights_;
  std::vector<Sampled> sampled_;
  Share share_;
};

}  // namespace tenon
