#include "engine/schedule/media_cache.h"

#include <algorithm>
#include <set>

namespace tenon {

MediaCache::MediaCache(const MediaCacheConfig& config)
    : slot_rows_(config.slot_rows),
      is_seen_whole_(config.is_seen_whole),
      slots_(config.slots),
      pages_(config.pages),
      slot_states_(config.slots),
      page_is_filled_(config.pages) {}

int MediaCache::held() const {
  return slots_.capacity() - slots_.free_count() + pages_.capacity() - pages_.free_count();
}

bool MediaCache::has_room(Sequence& sequence, int /*hit*/, int& /*free_blocks*/) const {
  if (!is_cross()) return true;
  std::set<Digest> unheld;
  for (const PieceUse& use : sequence.pieces) {
    const std::optional<BlockId> page = pages_.find(use.digest);
    if (!page || !pages_.is_held(*page)) unheld.insert(use.digest);
  }
  return std::ssize(unheld) <= pages_.free_count();
}

void MediaCache::take_hit(Sequence& sequence, int /*hit*/) {
  if (!is_cross()) return;
  // Those that are cached go first, or a new page might take the place of one.
  for (const bool allocates : {false, true}) {
    for (PieceUse& use : sequence.pieces) {
      if (use.page != kNone) continue;
      if (const std::optional<BlockId> found = pages_.find(use.digest)) {
        pages_.retain(use.page = *found);
      } else if (allocates) {
        pages_.publish(use.page = pages_.allocate(), use.digest);
        page_is_filled_[use.page] = false;
      }
    }
  }
}

void MediaCache::release(Sequence& sequence) {
  for (PieceUse& use : sequence.pieces) {
    release_slot(use);
    if (use.page == kNone) continue;
    if (!page_is_filled_[use.page] && pages_.holders(use.page) == 1) pages_.withdraw(use.page);
    pages_.release(std::exchange(use.page, kNone));
  }
}

bool MediaCache::needs_output(const Sequence& sequence, const PieceUse& use) const {
  return is_cross() ? !page_is_filled_[use.page] : use.positions.end > sequence.scheduled;
}

void MediaCache::prepare(Sequence& sequence) {
  bool holds_some = false;
  for (PieceUse& use : sequence.pieces) {
    if (!needs_output(sequence, use)) release_slot(use);
    holds_some |= use.slot != kNone;
  }
  // An item is decoded once for each batch of orders, so these do not trickle out as slots come free.
  if (holds_some) return;
  for (PieceUse& use : sequence.pieces) {
    if (needs_output(sequence, use) && !take_slot(sequence, use)) return;
  }
}

bool MediaCache::take_slot(const Sequence& sequence, PieceUse& use) {
  if (const std::optional<BlockId> found = slots_.find(use.digest)) {
    slots_.retain(use.slot = *found);
    return true;
  }
  if (slots_.free_count() == 0) return false;
  slots_.publish(use.slot = slots_.allocate(), use.digest);
  slots_.retain(use.slot);  // for the job
  slot_states_[use.slot] = Slot::kOrdered;
  orders_.jobs.push_back({use.slot, sequence.id, use.item, use.piece});
  return true;
}

void MediaCache::release_slot(PieceUse& use) {
  if (use.slot == kNone) return;
  const BlockId slot = std::exchange(use.slot, kNone);
  slots_.release(slot);
  if (slot_states_[slot] != Slot::kOrdered || slots_.holders(slot) > 1) return;
  slot_states_[slot] = Slot::kAbandoned;
  slots_.withdraw(slot);
  orders_.abandoned.push_back(slot);
}

void MediaCache::answer(BlockId slot, bool filled) {
  slot_states_[slot] = filled ? Slot::kFilled : Slot::kAbandoned;
  if (!filled) slots_.withdraw(slot);
  std::erase(orders_.abandoned, slot);  // or it might strike the slot's next job
  slots_.release(slot);
}

void MediaCache::hold_for_step(BlockId slot, ScheduledStep& scheduled) {
  slots_.retain(slot);
  scheduled.slots.push_back(slot);
}

int MediaCache::reach(Sequence& sequence, int wanted, int limit, ScheduledStep& scheduled) {
  prepare(sequence);
  Step& step = scheduled.step;
  for (PieceUse& use : sequence.pieces) {
    if (!needs_output(sequence, use) || (!is_cross() && use.positions.begin >= wanted)) continue;
    if (!is_ready(use)) {
      scheduled.waits_for_encoder = true;
      // Every position depends on every page, if only through the text before the first image.
      return is_cross() ? sequence.scheduled : std::max(sequence.scheduled, use.positions.begin);
    }
    if (is_seen_whole_ && use.positions.end > wanted) {
      return use.positions.end <= limit ? use.positions.end
                                        : std::max(sequence.scheduled, use.positions.begin);
    }
    if (!is_cross()) continue;
    if (step.fill.page != kNone) return sequence.scheduled;
    step.fill = {use.slot, use.page};
    step.encoder_rows.features = slot_rows_;
    page_is_filled_[use.page] = true;
    pages_.retain(use.page);
    hold_for_step(use.slot, scheduled);
    release_slot(use);
  }
  return wanted;
}

void MediaCache::attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) {
  if (sequence.pieces.empty()) return;
  if (is_cross()) {
    attach_masks(sequence, positions, scheduled.step);
    return;
  }
  const std::span rows = std::span(scheduled.step.rows).last(positions.size());
  for (PieceUse& use : sequence.pieces) {
    const Range covered = use.positions & positions;
    if (covered.empty()) continue;
    for (int position = covered.begin; position < covered.end; ++position) {
      StepRow& row = rows[position - positions.begin];
      row.token = embedded_row(use.slot * slot_rows_ + position - use.positions.begin);
      if (is_seen_whole_) row.image_end = use.positions.end;
    }
    hold_for_step(use.slot, scheduled);
    if (covered.end == use.positions.end) release_slot(use);
  }
}

void MediaCache::attach_masks(const Sequence& sequence, Range positions, Step& step) const {
  const int row_of_position = static_cast<int>(step.rows.size()) - positions.end;
  std::vector<VisiblePage> seen;
  for (Range run{positions.begin, positions.begin}; run.end < positions.end;) {
    run = {run.end, positions.end};
    seen.clear();
    for (const PieceUse& use : sequence.pieces) {
      if (use.positions.begin > run.begin) run.end = std::min(run.end, use.positions.begin);
      if (use.positions.contains(run.begin)) seen.push_back({use.page, use.keys});
    }
    if (seen.empty()) continue;
    step.add_mask(Range{0, run.size()} + static_cast<int>(step.lists[kRowsWithMedia].size()), seen);
    for (int row = row_of_position + run.begin; row < row_of_position + run.end; ++row) {
      step.lists[kRowsWithMedia].push_back(row);
    }
  }
}

void MediaCache::complete(const ScheduledStep& scheduled) {
  for (const BlockId slot : scheduled.slots) slots_.release(slot);
  if (scheduled.step.fill.page != kNone) pages_.release(scheduled.step.fill.page);
}

}  // namespace tenon
