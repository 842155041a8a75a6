#include "engine/speculation/model_drafter.h"

#include <algorithm>

#include "plan/speculation.h"

namespace tenon {
ModelDrafter::ModelDrafter(const Plan& plan, std::unique_ptr<Ranks> ranks, const cpu::Kernels& kernels)
    : bounds_(plan.draft->bounds),
      vocab_size_(plan.draft->vocabulary()),
      cost_(cost_of_draft(plan)),
      rows_for_a_step_(rows_for_a_step(plan.sampling_rank().device.kind)),
      ranks_(std::move(ranks)),
      sampler_(*ranks_, vocab_size_, kernels) {}

int ModelDrafter::offer(const Turn& turn, float price) {
  const Sequence& sequence = *turn.sequence;
  const int known = sequence.known();
  const auto [entry, is_new] = records_.try_emplace(sequence.id);
  Record& record = entry->second;
  if (is_new) record.is_readable = sequence.pieces.empty() && std::ranges::max(sequence.tokens) < vocab_size_;
  const float cost = price + cost_;
  const int most = std::min(turn.draft_tokens, bounds_.max_length - known);
  if (!record.is_readable || most <= 0 || cost >= kHighestDraftCost) return 0;
  // Reading a long prompt would take more than a short reply can give back.
  const float reading = cost_ * static_cast<float>(known - resume_at(sequence)) / rows_for_a_step_;
  if (reading > static_cast<float>(turn.end - known)) return 0;

  return record.odds.offer(known, most, cost);
}

// The first position that the draft has to compute.
int ModelDrafter::resume_at(const Sequence& sequence) const {
  size_t block = sequence.in_draft_cache / bounds_.block_size;
  for (; block < sequence.hashes.size(); ++block) {
    const auto found = full_blocks_.find(sequence.tables.front()[static_cast<int>(block)]);
    if (found == full_blocks_.end() || found->second != sequence.hashes[block]) break;
  }
  const int cached = std::max(sequence.in_draft_cache, static_cast<int>(block) * bounds_.block_size);
  return std::min(cached, sequence.known() - 1);
}

void ModelDrafter::add_rows(const Sequence& sequence, Range positions, Step& step) {
  append_rows(sequence, positions, step);
  const BlockTable& table = sequence.tables.front();
  step.sequences.back().block_tables.fill(
      append_table(table, ceil_div(positions.end, bounds_.block_size), step));
  for (int block = positions.begin / bounds_.block_size; block * bounds_.block_size < positions.end;
       ++block) {
    if ((block + 1) * bounds_.block_size <= positions.end && block < std::ssize(sequence.hashes)) {
      full_blocks_[table[block]] = sequence.hashes[block];
    } else {
      full_blocks_.erase(table[block]);
    }
  }
}

// A sequence that is more than a step behind only catches up, so a long prompt holds up no stream.
void ModelDrafter::draft(std::span<Turn> turns, Scheduler& scheduler) {
  while (true) {
    Step step;
    std::vector<Turn*> sampling;
    for (Turn& turn : turns) {
      const Sequence& sequence = *turn.sequence;
      const int room = bounds_.tokens - static_cast<int>(step.rows.size());
      if (room == 0 || !turn.is_open(scheduler)) {
        turn.draft_tokens = 0;
        continue;
      }
      const int begin = resume_at(sequence);
      const Range positions{begin, std::min(sequence.known(), begin + room)};
      add_rows(sequence, positions, step);
      scheduler.note_draft_cache(sequence.id, positions.end);
      if (positions.end < sequence.known()) {
        turn.draft_tokens = 0;
        continue;
      }
      step.logit_rows.push_back(static_cast<int>(step.rows.size()) - 1);
      sampling.push_back(&turn);
    }
    if (step.empty()) return;
    sampler_.run(step, sampling, scheduler);
  }
}

}  // namespace tenon
