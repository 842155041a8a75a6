#include <algorithm>

#include "backend/gpu/bridge.h"
#include "backend/gpu/plugin.h"
#include "ranks/gpu_ranks.h"
#include "ranks/job/part.h"

namespace tenon {
namespace {

using Circle = gpu::Bridge::Circle;

// The part with a circle's first rank makes its id, and sends it to every other part in it.
gpu::Nccl::Id meet(const PartSite& site, int stage, Circle circle, const gpu::Nccl& nccl) {
  constexpr int kCircles = 3;
  const auto line_to = [&](int process, int its_stage, Circle its_circle) {
    return Line{process, Line::Topic::kCircles,
                site.map.channel(its_stage) * kCircles + static_cast<int>(its_circle)};
  };
  const int own = site.links.process();
  const int root =
      site.map.process_of(site.map.ranks_of(circle == Circle::kInbound ? stage - 1 : stage).begin);
  gpu::Nccl::Id id;
  if (circle == Circle::kInbound || root != own) {
    site.links.take(line_to(root, stage, circle), std::as_writable_bytes(std::span(id.bytes)),
                    Waiting::kForPeer);
    return id;
  }
  nccl.check(nccl.make_id(&id));
  for (int process = 0; process < site.map.processes(); ++process) {
    const auto tell = [&](int its_stage, Circle its_circle) {
      if (site.map.held(process, its_stage).empty()) return;
      site.links.give(line_to(process, its_stage, its_circle), std::as_bytes(std::span(id.bytes)),
                      Waiting::kForPeer);
    };
    if (process != own) tell(stage, circle);
    if (circle == Circle::kOutbound) tell(stage + 1, Circle::kInbound);
  }
  return id;
}

std::unique_ptr<gpu::Bridge> open_bridge(const PartSite& site, int stage, Range held) {
  const Plan& plan = site.map.plan();
  const Range all = site.map.ranks_of(stage);
  const bool hands_over = stage < plan.stages() && plan.stages() > 1;
  if (held == all && !hands_over) return nullptr;
  std::vector<const Program*> programs;
  std::vector<int> devices;
  for (const Plan::Rank& rank : plan.ranks_in(all)) programs.push_back(&rank.program);
  for (const Plan::Rank& rank : plan.ranks_in(held)) devices.push_back(rank.device.index);
  return std::make_unique<gpu::Bridge>(
      *gpu::find_runtime(), programs, held + -all.begin, devices,
      [&](Circle circle, const gpu::Nccl& nccl) { return meet(site, stage, circle, nccl); });
}

class GpuPart final : public Part {
 public:
  GpuPart(const PartSite& site, int stage, Range held)
      : bridge_(open_bridge(site, stage, held)),
        ranks_(*gpu::find_runtime(), site.map.plan(), site.options, site.weights, site.kernels, held,
               bridge_.get()) {}

  std::span<const Sampled> run(const Step& step, const Ranks::UseLogits& use) override {
    ranks_.start(step);
    return ranks_.finish(use);
  }
  void encode(std::span<const EncoderPass> passes, const UseFeatures& use) override {
    ranks_.encode(passes, use);
  }
  void store_features(FeatureBlocks blocks, RowsView features) override {
    ranks_.store_features(blocks, features);
  }
  void store_adapter(int slot, const AdapterWeights& weights) override {
    ranks_.store_adapter(slot, weights);
  }

  void append_progress(std::vector<RankProgress>& ranks) const override {
    std::ranges::copy(ranks_.progress(), std::back_inserter(ranks));
  }
  std::vector<KernelReport> kernel_reports() const override { return ranks_.kernel_reports(); }

 private:
  std::unique_ptr<gpu::Bridge> bridge_;
  GpuRanks ranks_;
};

}  // namespace

std::unique_ptr<Part> open_gpu_part(const PartSite& site, int stage) {
  return std::make_unique<GpuPart>(site, stage, site.map.held(site.links.process(), stage));
}

}  // namespace tenon
