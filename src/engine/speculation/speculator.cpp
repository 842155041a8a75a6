#include "engine/speculation/speculator.h"

#include <algorithm>
#include <limits>

#include "engine/speculation/head_drafter.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/ngram_drafter.h"
#include "plan/speculation.h"

namespace tenon {

Speculator::Speculator(const Plan& plan, const SpeculationOptions& options, int vocab_size, Ranks& ranks,
                       std::unique_ptr<Ranks> draft, const cpu::Kernels& kernels)
    : plan_(plan),
      prices_(plan),
      most_draft_tokens_(options.tokens),
      most_sequences_(options.disable_by_batch_size.value_or(std::numeric_limits<int>::max()) - 1) {
  if (draft) {
    drafter_ = std::make_unique<ModelDrafter>(plan, std::move(draft), kernels);
  } else if (options.uses_head()) {
    drafter_ = std::make_unique<HeadDrafter>(plan, ranks, kernels);
  } else {
    drafter_ = std::make_unique<NgramDrafter>(options.lookup_min, options.lookup_max, vocab_size);
  }
}

void Speculator::add(const Sequence& sequence, const SamplingParams& params, uint64_t seed) {
  const int length = sequence.known();
  const int end = length + std::min(params.max_tokens, plan_.bounds.max_length - length);
  requests_.emplace(sequence.id, Turn{&sequence, &params, seed, length, end});
}

void Speculator::remove(RequestId id) {
  requests_.erase(id);
  drafter_->forget(id);
}

// Empty if no draft token can pay. Draft tokens get only the rows that no known token wants.
std::optional<Speculator::Market> Speculator::market_of(const Scheduler& scheduler) const {
  // Emptying a pipeline idles its stages, which a run of about two draft tokens has to make up for.
  const int idled = drafter_->shares_ranks() ? std::clamp(scheduler.running(), 1, plan_.stages()) - 1 : 0;
  const float bubble = static_cast<float>(idled) / static_cast<float>(2 * plan_.stages());
  const auto price_at = [&](int rows) { return prices_.at(ceil_div(rows, plan_.stages())) + bubble; };
  if (scheduler.running() > most_sequences_ || price_at(scheduler.running()) >= kHighestDraftCost) return {};
  int rows = 0;
  for (const Sequence* sequence : scheduler.running_sequences()) {
    rows += std::max(1, sequence->known() - sequence->scheduled);
    if (rows >= plan_.bounds.token_budget()) return {};
  }
  const float price = price_at(rows);
  return price < kHighestDraftCost ? std::optional(Market{price, plan_.bounds.token_budget() - rows})
                                   : std::nullopt;
}

Turn Speculator::turn_of(const Sequence& sequence, const Market& market) {
  Turn turn = requests_.at(sequence.id);
  // The step samples one token more than it checks.
  turn.draft_tokens = std::min({most_draft_tokens_, market.spare_rows, turn.end - sequence.known() - 1});
  const bool decodes = sequence.known() > turn.prompt_length && sequence.known() - sequence.scheduled <= 1;
  turn.draft_tokens = decodes && turn.draft_tokens > 0 ? drafter_->offer(turn, market.price) : 0;
  return turn;
}

bool Speculator::draft(Scheduler& scheduler, bool ranks_are_idle) {
  std::optional<Market> market = market_of(scheduler);
  if (!market) return true;
  std::vector<Turn> turns;
  for (const Sequence* sequence : scheduler.running_sequences()) {
    if (sequence->steps_outstanding > 0 || sequence->unverified > 0 || sequence->is_held) continue;
    const Turn turn = turn_of(*sequence, *market);
    market->spare_rows -= turn.draft_tokens;
    if (turn.draft_tokens > 0) turns.push_back(turn);
  }
  if (!turns.empty() && drafter_->shares_ranks() && !ranks_are_idle) return false;
  drafter_->draft(turns, scheduler);
  return true;
}

bool Speculator::needs_tokens(const Scheduler& scheduler) {
  const std::optional<Market> market = market_of(scheduler);
  return std::ranges::any_of(scheduler.running_sequences(), [&](const Sequence* sequence) {
    return sequence->unverified > 0 || (market && turn_of(*sequence, *market).draft_tokens > 0);
  });
}

void Speculator::review(const ScheduledStep& scheduled, std::span<const TokenId> tokens) {
  const auto rows = static_cast<int>(scheduled.logits.size());
  for (int row = 0; row < rows;) {
    const RequestId id = scheduled.logits[row].id;
    int unverified = 0;
    int accepted = 0;
    for (++row; row < rows && scheduled.is_draft_token(row); ++row) {
      ++unverified;
      if (tokens[row] != kNone) ++accepted;
    }
    if (unverified == 0 || !requests_.contains(id)) continue;
    drafter_->review(id, unverified, accepted);
    ++stats_.drafts;
    stats_.draft_tokens += unverified;
    stats_.accepted_tokens += accepted;
    for (int place = 0; place < accepted; ++place) ++stats_.accepted_at[place];
  }
}

}  // namespace tenon
