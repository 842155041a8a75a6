#include "engine/schedule/media_cache.h"

#include <algorithm>
#include <set>

namespace tenon {

MediaCache::MediaCache(const MediaCacheConfig& config)
    : block_rows_(config.block_rows),
      is_seen_whole_(config.is_seen_whole),
      blocks_(config.blocks),
      pages_(config.pages),
      page_is_filled_(config.pages) {}

int MediaCache::held() const {
  return blocks_.capacity() - blocks_.free_count() + pages_.capacity() - pages_.free_count();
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
  if (first_without_room_ == sequence.order()) first_without_room_.reset();
  for (PieceUse& use : sequence.pieces) {
    release_slot(use);
    if (use.page == kNone) continue;
    if (!page_is_filled_[use.page] && pages_.holders(use.page) == 1) pages_.withdraw(use.page);
    pages_.release(std::exchange(use.page, kNone));
  }
}

bool MediaCache::needs_output(const Sequence& sequence, const PieceUse& use) const {
  return is_cross() ? !page_is_filled_[use.page] || use.fills_again : use.positions.end > sequence.scheduled;
}

void MediaCache::prepare(Sequence& sequence) {
  bool holds_some = false;
  for (PieceUse& use : sequence.pieces) {
    if (!needs_output(sequence, use)) release_slot(use);
    holds_some |= use.slot != kNone;
  }
  // An item is decoded once for each batch of orders, so these do not trickle out as slots come free.
  if (holds_some) return;
  if (first_without_room_ == sequence.order()) first_without_room_.reset();
  if (first_without_room_ && *first_without_room_ < sequence.order()) return;
  for (PieceUse& use : sequence.pieces) {
    if (!needs_output(sequence, use)) continue;
    if (!take_slot(sequence, use)) {
      if (!holds_some) first_without_room_ = sequence.order();
      return;
    }
    holds_some = true;
  }
}

bool MediaCache::take_slot(const Sequence& sequence, PieceUse& use) {
  if (const std::optional<BlockId> found = blocks_.find(use.digest)) {
    retain_output(use.slot = *found);
    return true;
  }
  const int count = is_cross() ? 1 : ceil_div(use.positions.size(), block_rows_);
  if (blocks_.free_count() < count) return false;
  std::vector<BlockId> blocks;
  for (int index = 0; index < count; ++index) {
    blocks.push_back(blocks_.allocate());
    blocks_.publish(blocks.back(),
                    index == 0 ? use.digest : digest_of({bytes_of(use.digest), bytes_of(index)}));
  }
  use.slot = blocks.front();
  if (use.slot >= std::ssize(outputs_)) outputs_.resize(use.slot + 1);
  outputs_[use.slot] = {Slot::kOrdered, blocks};
  retain_output(use.slot);  // for the job
  orders_.jobs.push_back({std::move(blocks), sequence.id, use.item, use.piece});
  return true;
}

void MediaCache::retain_output(BlockId slot) {
  for (const BlockId block : outputs_[slot].blocks) blocks_.retain(block);
}

// The slot goes first, and so is evicted first. An output that can be found is therefore whole.
void MediaCache::release_output(BlockId slot) {
  for (const BlockId block : outputs_[slot].blocks) blocks_.release(block);
}

void MediaCache::withdraw_output(BlockId slot) {
  outputs_[slot].state = Slot::kAbandoned;
  for (const BlockId block : outputs_[slot].blocks) blocks_.withdraw(block);
}

void MediaCache::release_slot(PieceUse& use) {
  if (use.slot == kNone) return;
  const BlockId slot = std::exchange(use.slot, kNone);
  release_output(slot);
  if (outputs_[slot].state != Slot::kOrdered || blocks_.holders(slot) > 1) return;
  withdraw_output(slot);
  orders_.abandoned.push_back(slot);
}

void MediaCache::answer(BlockId slot, bool filled) {
  outputs_[slot].state = Slot::kFilled;
  if (!filled) withdraw_output(slot);
  std::erase(orders_.abandoned, slot);  // or it might strike the slot's next job
  release_output(slot);
}

void MediaCache::hold_for_step(BlockId slot, ScheduledStep& scheduled) {
  retain_output(slot);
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
    step.encoder_rows.features = block_rows_;
    page_is_filled_[use.page] = true;
    use.fills_again = false;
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
      const int index = position - use.positions.begin;
      row.token =
          embedded_row(outputs_[use.slot].blocks[index / block_rows_] * block_rows_ + index % block_rows_);
      if (is_seen_whole_) row.span_end = use.positions.end;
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
  for (const BlockId slot : scheduled.slots) release_output(slot);
  if (scheduled.step.fill.page != kNone) pages_.release(scheduled.step.fill.page);
}

}  // namespace tenon
