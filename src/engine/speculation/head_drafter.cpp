#include "engine/speculation/head_drafter.h"

#include <vector>
#include "plan/speculation.h"

namespace tenon {

HeadDrafter::HeadDrafter(const Plan& plan, Ranks& ranks, const cpu::Kernels& kernels)
    : block_size_(plan.bounds.block_size),
      cost_(cost_of_draft(plan)),
      hidden_(plan),
      sampler_(ranks, plan.vocabulary(), kernels) {}

// A sequence whose turn gave nothing must not have the pipeline emptied for it again.
int HeadDrafter::offer(const Turn& turn, float price) {
  const Sequence& sequence = *turn.sequence;
  Record& record = records_[sequence.id];
  const float cost = price + cost_;
  if (cost >= kHighestDraftCost || record.last_turn == sequence.known() || !hidden_.has_ring(sequence.id))
    return 0;
  return record.odds.offer(sequence.known(), turn.draft_tokens, cost);
}

void HeadDrafter::draft(std::span<Turn> turns, Scheduler& scheduler) {
  for (const Turn& turn : turns) records_.at(turn.sequence->id).last_turn = turn.sequence->known();
  while (true) {
    Step step{.drafts = true};
    std::vector<RequestId> requests;
    std::vector<Turn*> sampling;
    for (Turn& turn : turns) {
      if (!turn.is_open(scheduler)) continue;
      const Sequence& sequence = *turn.sequence;
      step.logit_rows.push_back(static_cast<int>(step.rows.size()));
      append_rows(sequence, {sequence.known() - 1, sequence.known()}, step);
      step.sequences.back().block_tables.fill(
          append_table(sequence.tables.front(), ceil_div(sequence.known(), block_size_), step));
      requests.push_back(sequence.id);
      sampling.push_back(&turn);
    }
    if (step.empty()) return;
    hidden_.link(requests, scheduler, step);
    sampler_.run(step, sampling, scheduler);
  }
}

void HeadDrafter::forget(RequestId id) {
  records_.erase(id);
  hidden_.release(id);
}

}  // namespace tenon
