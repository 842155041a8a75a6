#include "engine/speculation/hidden_store.h"

#include <algorithm>

namespace tenon {

HiddenStore::HiddenStore(const Plan& plan)
    : block_size_(plan.bounds.block_size),
      ring_rows_(plan.bounds.recent_hidden),
      group_(plan.bounds.cache_groups.front()) {
  for (int ring = plan.bounds.sequences - 1; ring >= 0; --ring)
    free_rings_.push_back(plan.blocks + ring * ring_rows_);
}

int HiddenStore::ring_of(RequestId id) {
  if (const auto found = rings_.find(id); found != rings_.end()) return found->second;
  if (free_rings_.empty()) return kNone;
  const int ring = rings_[id] = free_rings_.back();
  free_rings_.pop_back();
  return ring;
}

void HiddenStore::release(RequestId id) {
  if (const auto held = rings_.extract(id)) free_rings_.push_back(held.mapped());
}

// A sequence that has lost its blocks will begin again where a block ends.
void HiddenStore::take_back_rings(const Scheduler& scheduler) {
  std::erase_if(rings_, [&](const auto& held) {
    const bool is_preempted = scheduler.sequence(held.first).scheduled == 0;
    if (is_preempted) free_rings_.push_back(held.second);
    return is_preempted;
  });
}

void HiddenStore::link(std::span<const RequestId> requests, const Scheduler& scheduler, Step& step) {
  const auto lacks_ring = [this](RequestId id) { return !has_ring(id); };
  if (std::ranges::count_if(requests, lacks_ring) > std::ssize(free_rings_)) take_back_rings(scheduler);

  // A sequence may begin after a block that another fills in the same step.
  std::unordered_map<BlockId, int> filled;
  step.hidden.resize(step.rows.size());
  for (int index = 0; index < std::ssize(requests); ++index) {
    const int ring = ring_of(requests[index]);
    const auto ends_block = [this](int position) { return (position + 1) % block_size_ == 0; };
    const auto place_of = [&](int position) {
      if (ends_block(position)) return step.block(index, 0, position / block_size_);
      return ring == kNone ? kNone : ring + position % ring_rows_;
    };
    const Range rows = step.sequences[index].rows;
    if (const int first = step.rows[rows.begin].position;
        first > group_.first_block(first, block_size_) * block_size_) {
      const int place = place_of(first - 1);
      const auto filler = filled.find(place);
      step.hidden[rows.begin].before = filler != filled.end() ? HiddenLink::step_row(filler->second) : place;
    }
    for (int row = rows.begin; row < rows.end; ++row) {
      const int position = step.rows[row].position;
      HiddenLink& link = step.hidden[row];
      if (row > rows.begin) link.before = HiddenLink::step_row(row - 1);
      if (ends_block(position) || rows.end - row <= ring_rows_) link.keep = place_of(position);
      if (ends_block(position)) filled[link.keep] = row;
    }
  }
}

}  // namespace tenon
