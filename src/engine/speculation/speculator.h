#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "engine/engine.h"
#include "engine/speculation/drafter.h"
#include "plan/plan.h"
#include "plan/speculation.h"
#include "ranks/ranks.h"

namespace tenon {

// Decides, before each step, which sequences have their next tokens drafted, and how many.
class Speculator {
 public:
  // `ranks` run the plan, and `draft` runs plan.draft, if there is one. The references must outlive it.
  Speculator(const Plan& plan, const SpeculationOptions& options, int vocab_size, Ranks& ranks,
             std::unique_ptr<Ranks> draft, const cpu::Kernels& kernels);

  // `params` must last until the sequence is removed.
  void add(const Sequence& sequence, const SamplingParams& params, uint64_t seed);
  void remove(RequestId id);

  // Adds draft tokens to sequences that are ready to decode. False if it needs the ranks for that, and the
  // next step is to wait until they are idle.
  bool draft(Scheduler& scheduler, bool ranks_are_idle);
  void prepare(ScheduledStep& scheduled, const Scheduler& scheduler) {
    drafter_->prepare(scheduled, scheduler);
  }
  // Whether the step under way has draft tokens, or the one after it is likely to. That one must then wait
  // for this one's tokens.
  bool needs_tokens(const Scheduler& scheduler);
  // `tokens` has an entry for each logit row, which is kNone after a rejected draft token.
  void review(const ScheduledStep& scheduled, std::span<const TokenId> tokens);

  const SpeculationStats& stats() const { return stats_; }
  // Any thread may ask.
  uint64_t ops_done() const { return drafter_->ops_done(); }

 private:
  struct Market {
    float price = 0;  // of one more row, as a share of what a token costs
    int spare_rows = 0;
  };

  std::optional<Market> market_of(const Scheduler& scheduler) const;
  Turn turn_of(const Sequence& sequence, const Market& market);

  const Plan& plan_;
  RowPrices prices_;
  int most_draft_tokens_;
  int most_sequences_;
  std::unique_ptr<Drafter> drafter_;
  std::unordered_map<RequestId, Turn> requests_;
  SpeculationStats stats_;
};

}  // namespace tenon
