#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "backend/gpu/stage.h"
#include "base/region.h"
#include "ranks/gpu_memory.h"
#include "ranks/own_sampler_room.h"
#include "ranks/stage.h"

namespace tenon {

// Ranks on this machine's GPUs, with the encoder there too or on its processors. Starting a step queues all
// of it, samples included, so the caller is free to prepare the next. One more step than there are stages may
// be under way.
class GpuRanks final : public Ranks {
 public:
  // `plan` and `kernels` must outlive it. In a job, it has only `held`, which are of one stage, and
  // `bridge`, if there is one, reaches the others.
  GpuRanks(gpu::Runtime& runtime, const Plan& plan, const EngineOptions& options, const WeightSource& weights,
           const cpu::Kernels& kernels, Range held = {}, const gpu::Bridge* bridge = nullptr);

  bool samples_on_device() const override { return true; }
  std::vector<KernelReport> kernel_reports() const override { return kernel_reports_; }
  void start(const Step& step) override;
  std::span<const Sampled> finish(const UseLogits& use) override;
  void read_probed(int rank, TensorId id, Range rows, float* to) override;
  void encode(std::span<const EncoderPass> passes) override { encode(passes, nullptr); }
  void store_adapter(int slot, const AdapterWeights& weights) override;
  std::vector<RankProgress> progress() const override;
  SamplerRoom sampler_room() override { return sampler_room_.room(); }

  // For a job, in which outputs also go to other parts, through `use` if there is one, and come from them.
  void encode(std::span<const EncoderPass> passes, const Stage::UseFeatures& use);
  void store_features(FeatureBlocks blocks, RowsView features) const;

 private:
  // The host's memory for one step.
  struct Mailbox {
    Mailbox(gpu::Runtime& runtime, const Plan& plan, int device);

    gpu::Pinned tables;
    gpu::Pinned sampled;
    gpu::Owned<gpu::Event> done;
  };
  struct Flight {
    const Step* step = nullptr;
    gpu::Tables tables;
    const Mailbox* mailbox = nullptr;
    const Sampled* sampled_before = nullptr;
    // Then its head is not all queued until it is finished, and no later step may enter the last stage.
    bool wants_logits = false;
    int stages_queued = 0;
  };

  void add_stage(Range ranks, std::deque<gpu::Stage>& stages, const gpu::Bridge* bridge = nullptr);
  std::vector<gpu::Rank*> all_ranks();
  void load(const WeightSource& weights, const cpu::Kernels& kernels);
  void capture_graphs();
  gpu::Bucket bucket_of(const Step& step) const;
  void queue_what_can_run();
  void queue_stage(Flight& flight);
  Range chunk_at(const Step& step, int first) const;
  void check_waits() const;
  void fetch_logits(const Step& step, Range chunk, const UseLogits& use);

  gpu::Runtime& runtime_;
  const Plan& plan_;
  Range held_;
  // The first rank of the last stage that it has, and whether that is the one with the logits.
  const Plan::Rank& last_;
  bool samples_;
  GpuMemory memory_;
  gpu::TableWriter writer_;
  std::deque<Mailbox> mailboxes_;
  gpu::Pinned logits_;
  OwnSamplerRoom sampler_room_;

  // After the memory that they use, since they wait for their work when they are destroyed.
  std::deque<gpu::Stage> stages_;
  std::deque<gpu::Stage> gpu_encoder_;  // one, if it has GPUs of its own
  std::optional<Stage> cpu_encoder_;
  std::vector<const gpu::Rank*> feature_readers_;

  std::vector<KernelReport> kernel_reports_;
  std::vector<int> decode_buckets_;  // their rows, ascending
  std::vector<int> mixed_buckets_;
  std::deque<Flight> flights_;  // oldest first
  size_t started_ = 0;
  std::atomic<uint64_t> chunks_done_ = 0;
  std::atomic<uint64_t> passes_done_ = 0;
  std::atomic<bool> encoding_ = false;
};

}  // namespace tenon
