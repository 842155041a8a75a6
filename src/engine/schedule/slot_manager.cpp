#include "engine/schedule/slot_manager.h"

#include <algorithm>
#include <tuple>
#include "base/error.h"

namespace tenon {

namespace {

// After so many, a slot takes no more late arrivals, so that it falls free for the sequence that they passed.
constexpr int kMostPasses = 16;

}  // namespace

SlotManager::Slot* SlotManager::slot_of(const Sequence& sequence) {
  const auto found = sequence.adapter ? by_adapter_.find(*sequence.adapter) : by_adapter_.end();
  return found != by_adapter_.end() ? &slots_[found->second] : nullptr;
}

// Those that were there when the slot was claimed do not count, so a batch of requests fills it only once.
bool SlotManager::passes(const Slot& slot, const Sequence& sequence) const {
  return !without_slot_.empty() && without_slot_.begin()->first < sequence.order() &&
         sequence.id > slot.newest;
}

bool SlotManager::admits(const Slot& slot, const Sequence& sequence) const {
  if (slot.is_filling) return false;
  if (slot.claimant == &sequence || without_slot_.empty()) return true;
  return sequence.priority <= without_slot_.begin()->second->priority &&
         (!passes(slot, sequence) || slot.passes < kMostPasses);
}

bool SlotManager::lets_start(Sequence& sequence) {
  if (!sequence.adapter) return true;
  Slot* slot = slot_of(sequence);
  if (slot != nullptr && admits(*slot, sequence)) return true;
  (slot != nullptr ? slot->waiting : without_slot_).emplace(sequence.order(), &sequence);
  deal_slots();
  return false;
}

void SlotManager::recall(std::vector<Sequence*>& sequences) {
  if (!has_changed_) return;
  deal_slots();
  has_changed_ = false;
  for (Slot& slot : slots_) {
    std::erase_if(slot.waiting, [&](const auto& entry) {
      if (!admits(slot, *entry.second)) return false;
      sequences.push_back(entry.second);
      return true;
    });
  }
}

void SlotManager::deal_slots() {
  while (!without_slot_.empty()) {
    const Sequence& first = *without_slot_.begin()->second;
    const auto is_taken = [&](const Slot& slot) {
      return slot.holders > 0 || slot.is_filling ||
             (slot.claimant != nullptr && slot.claimant->priority <= first.priority);
    };
    const auto slot = std::ranges::min_element(slots_, {}, [&](const Slot& one) {
      return std::tuple(is_taken(one), one.claimant != nullptr, one.last_use);
    });
    if (is_taken(*slot)) return;

    empty(*slot);
    const auto index = static_cast<int>(slot - slots_.begin());
    *slot = {.adapter = first.adapter,
             .is_filling = true,
             .claimant = &first,
             .newest = newest_,
             .last_use = ++uses_};
    by_adapter_.emplace(first.adapter.value_or(Digest{}), index);
    orders_.push_back({index, first.id});
    for (auto next = without_slot_.begin(); next != without_slot_.end();) {
      const auto entry = next++;
      if (entry->second->adapter == slot->adapter) slot->waiting.insert(without_slot_.extract(entry));
    }
    for (Slot& other : slots_) other.passes = 0;
  }
}

void SlotManager::empty(Slot& slot) {
  if (slot.adapter) by_adapter_.erase(*slot.adapter);
  without_slot_.merge(slot.waiting);
  slot = {};
  has_changed_ = true;
}

std::optional<RequestId> SlotManager::answer(int slot, bool filled) {
  Slot& answered = slots_[slot];
  answered.is_filling = false;
  has_changed_ = true;
  if (filled) return std::nullopt;
  const Sequence* claimant = answered.claimant;
  empty(answered);
  return claimant != nullptr ? std::optional(claimant->id) : std::nullopt;
}

void SlotManager::take_hit(Sequence& sequence, int /*hit*/) {
  if (!sequence.adapter || sequence.slot != kNone) return;
  Slot* slot = slot_of(sequence);
  TENON_ASSERT(slot != nullptr && !slot->is_filling);
  sequence.slot = static_cast<int>(slot - slots_.data());
  ++slot->holders;
  slot->passes += passes(*slot, sequence) ? 1 : 0;
  if (slot->claimant == &sequence) slot->claimant = nullptr;
}

void SlotManager::attach(Sequence& sequence, Range /*positions*/, ScheduledStep& scheduled) {
  scheduled.step.sequences.back().adapter = sequence.slot;
}

void SlotManager::release(Sequence& sequence) {
  if (!sequence.adapter) return;
  has_changed_ = true;
  without_slot_.erase(sequence.order());
  Slot* slot = slot_of(sequence);
  if (slot == nullptr) return;
  slot->waiting.erase(sequence.order());
  if (slot->claimant == &sequence) slot->claimant = nullptr;
  if (std::exchange(sequence.slot, kNone) == kNone) return;
  --slot->holders;
  slot->last_use = ++uses_;
}

}  // namespace tenon
