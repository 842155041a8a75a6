#pragma once

#include <deque>

#include "base/region.h"
#include "ranks/job/shares.h"
#include "ranks/own_sampler_room.h"

namespace tenon {

// A replica's ranks in all of a job's processes, as the first process's engine sees them. Steps go to every
// part of every stage, and logits or samples come back.
class JobRanks final : public Ranks {
 public:
  JobRanks(Links& links, std::shared_ptr<const Shares> shares, int replica);
  ~JobRanks() override;
  JobRanks(const JobRanks&) = delete;
  JobRanks& operator=(const JobRanks&) = delete;

  bool samples_on_device() const override { return on_gpus_; }
  std::vector<KernelReport> kernel_reports() const override {
    return shares_->kernel_reports(map_.plan().replica);
  }
  void start(const Step& step) override;
  std::span<const Sampled> finish(const UseLogits& use) override;
  void encode(std::span<const EncoderPass> passes) override;
  void store_adapter(int slot, const AdapterWeights& weights) override;
  std::vector<RankProgress> progress() const override { return shares_->progress(map_.plan().replica); }
  SamplerRoom sampler_room() override { return sampler_room_.room(); }

 private:
  struct Flight {
    const Step* step = nullptr;
    wire::Bytes order;
    std::vector<Links::Request> sends;  // one for each of the parts, once it has gone out
  };

  void send(Flight& flight, const Step& step);
  void take_results(Line part, const UseLogits& use);

  Links& links_;
  std::shared_ptr<const Shares> shares_;
  const JobMap& map_;
  bool on_gpus_;
  int vocabulary_;
  size_t logits_stride_;
  Region logits_;
  OwnSamplerRoom sampler_room_;
  std::vector<Line> parts_;  // the one with the sampling rank first
  std::deque<Flight> flights_;
  std::vector<Sampled> sampled_;
};

}  // namespace tenon
