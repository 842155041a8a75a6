#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "engine/adapter_queue.h"
#include "engine/engine.h"
#include "engine/mask_queue.h"
#include "engine/media_queue.h"
#include "engine/probes.h"
#include "engine/schedule/scheduler.h"
#include "engine/speculation/speculator.h"
#include "ranks/ranks.h"
#include "sampling/device_sampling.h"
#include "sampling/sampler.h"

namespace tenon {

// Carries requests through the scheduler, the ranks and the sampler, a step at a time, on one thread.
class Runner {
 public:
  // How the runner reaches its owner.
  struct Hooks {
    // Told the counts before any sink hears what changed them.
    std::function<void(const EngineStats&)> report;
    // Called on any thread when step() has work again.
    std::function<void()> wake;
    // Told whose step is being completed, and then that none is. The ids last until the next call.
    std::function<void(std::span<const RequestId>)> in_step;
  };

  // `model`, `plan` and `kernels` must outlive it. `draft` runs plan.draft, if there is one.
  Runner(const Model& model, const Plan& plan, const EngineOptions& options, std::unique_ptr<Ranks> ranks,
         std::unique_ptr<Ranks> draft, const cpu::Kernels& kernels, Hooks hooks);

  // The request has been checked, and ids ascend.
  void add(RequestId id, Request request);
  void cancel(RequestId id);
  void cancel_all();
  // Requests that come later find nothing of those that came before in the prefix cache.
  void forget_prefixes() { ++cache_epoch_; }
  bool is_idle() const { return active_.empty() && outstanding_.empty(); }
  void resume();
  // Gives the encoder a turn if a sequence waits for it, fills the pipeline, and completes its oldest step.
  // False if there is nothing to do until a request comes or `wake` is called.
  bool step();

  // Any thread may ask.
  std::vector<RankProgress> progress() const;

 private:
  struct Active {
    SamplingParams params;
    RequestSink sink;
    uint64_t seed = 0;
    int prompt_length = 0;
    std::vector<PlacedMedia> media;
    Constraint constraint;
    std::function<bool()> may_resume;
    std::shared_ptr<const Adapter> adapter;
    std::shared_ptr<MaskQueue::Job> masking;  // null without a mask
    int masked_tokens = 0;                    // those of its output that the mask has
    std::optional<std::chrono::steady_clock::time_point> started;
    std::vector<PositionLogprobs> prompt_logprobs;
    DeviceSampling device_sampling;
    std::optional<PoolingParams> pooling;
    std::vector<float> pooled;
    ProbeReader probe;
    LogprobsMode logprobs_mode;

    SampleInputs inputs_after(std::span<const TokenId> known) const {
      return {
          params,       seed, known, static_cast<size_t>(prompt_length), constraint ? &constraint : nullptr,
          logprobs_mode};
    }
  };

  bool prepare_mask_if_quick(Active& active, std::span<const TokenId> known);
  void prepare_mask(RequestId id, Active& active);
  bool encoder_has_work() const;
  bool take_turn_to_encode();
  void send_orders();
  void take_answers();
  void take_filled_slots();
  void fill_pipeline();
  bool start_step();
  void add_samples(ScheduledStep& scheduled);
  bool is_complete(const Active& active, int known) const;
  void complete_oldest();
  bool is_probing() const { return !outstanding_.empty() && outstanding_.back().step.probes; }
  void read_probes(const ScheduledStep& scheduled);
  void take_samples(const Step& step, std::span<const Sampled> sampled);
  void use_logits(const ScheduledStep& scheduled, RowsView logits, Range chunk);
  void keep_pooled(const ScheduledStep& scheduled, RowsView pooled, Range chunk);
  void use_row(const ScheduledStep& scheduled, int row, std::span<const float> logits, Sampler& sampler);
  void deliver(const ScheduledStep::LogitUse& use, TokenId token, PositionLogprobs logprobs);
  Active remove(RequestId id);
  void finish(RequestId id, RequestUpdate update);
  void report() const;

  const Model& model_;
  const Plan& plan_;
  uint64_t seed_;
  LogprobsMode logprobs_mode_;
  uint64_t cache_epoch_ = 0;
  Hooks hooks_;
  std::deque<ScheduledStep> outstanding_;  // oldest first; they must outlive the ranks
  std::unique_ptr<Ranks> ranks_;
  std::vector<Sampler> samplers_;
  Scheduler scheduler_;
  std::optional<Speculator> speculator_;
  std::optional<MediaQueue> media_;
  std::optional<AdapterQueue> adapters_;
  bool waits_for_encoder_ = false;  // as the latest step did
  // How much longer than the steps the encoder's slices have lately had the ranks.
  std::chrono::steady_clock::duration encoder_lead_{};
  MaskQueue masks_;
  std::unordered_map<RequestId, Active> active_;
  uint64_t steps_ = 0;
  uint64_t computed_tokens_ = 0;
  uint64_t encoded_pieces_ = 0;
  uint64_t adapter_fills_ = 0;

  // For each logit row of the current step.
  std::vector<TokenId> tokens_;  // kNone after a rejected draft token, or if its mask was late
  std::vector<uint8_t> overflowed_;
  std::vector<PositionLogprobs> logprobs_;
};

}  // namespace tenon
