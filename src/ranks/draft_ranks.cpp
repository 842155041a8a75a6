#include "ranks/draft_ranks.h"

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "comm/threads/thread_communicator.h"
#include "ranks/load/weight_loader.h"
#include "ranks/open_ranks.h"

namespace tenon {
namespace {

// One CPU rank on the threads of another. Threads of its own would spin against those between turns.
class GuestRank final : public Ranks {
 public:
  GuestRank(const Plan::Rank& rank, const WeightSource& weights, const cpu::Kernels& kernels,
            ThreadPool& pool)
      : layout_(rank.layout), pool_(pool), backend_(rank.program, rank.layout, alone_, kernels, pool) {
    load_weights(rank, weights, pool, backend_);
  }

  void start(const Step& step) override { step_ = &step; }

  std::span<const Sampled> finish(const UseLogits& use) override {
    backend_.run_body(*step_);
    run_head_in_chunks(backend_, *step_, layout_.bounds.logit_rows, use);
    return {};
  }

  void encode(std::span<const EncoderPass> passes) override { TENON_ASSERT(passes.empty()); }
  std::vector<RankProgress> progress() const override { return {backend_.progress()}; }
  SamplerRoom sampler_room() override {
    return {pool_, reinterpret_cast<float*>(backend_.host_arena().data() + layout_.sampler_offset)};
  }

 private:
  const RankLayout& layout_;
  ThreadPool& pool_;
  ThreadCommunicator alone_{1, Cores::kOwn, nullptr};
  CpuBackend backend_;
  const Step* step_ = nullptr;
};

}  // namespace

std::unique_ptr<Ranks> open_draft_ranks(const Plan& draft, const EngineOptions& options,
                                        const WeightSource& weights, const cpu::Kernels& kernels,
                                        Ranks& model) {
  if (options.device != Device::kCpu) return open_ranks(draft, options, weights, kernels);
  return std::make_unique<GuestRank>(draft.ranks.front(), weights, kernels, model.sampler_room().pool);
}

}  // namespace tenon
