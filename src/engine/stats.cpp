#include "engine/stats.h"

#include <algorithm>
#include <functional>

namespace tenon {

void EngineStats::add_totals(const EngineStats& other) {
  steps += other.steps;
  preemptions += other.preemptions;
  computed_tokens += other.computed_tokens;
  encoded_pieces += other.encoded_pieces;
  adapter_fills += other.adapter_fills;
  speculation.drafts += other.speculation.drafts;
  speculation.draft_tokens += other.speculation.draft_tokens;
  speculation.accepted_tokens += other.speculation.accepted_tokens;
  std::ranges::transform(speculation.accepted_at, other.speculation.accepted_at,
                         speculation.accepted_at.begin(), std::plus());
}

void EngineStats::add(const EngineStats& other) {
  add_totals(other);
  running += other.running;
  waiting += other.waiting;
  blocks_used += other.blocks_used;
  blocks_total += other.blocks_total;
  media_held += other.media_held;
}

}  // namespace tenon
