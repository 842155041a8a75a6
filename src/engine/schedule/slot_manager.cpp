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
         sequence.id > slot.newest && !slot.expected.contains(sequence.order());
}

bool SlotManager::admits(const Slot& slot, const Sequence& sequence) const {
  const bool is_outranked =
      !without_slot_.empty() && without_slot_.begin()->second->priority < sequence.priority;
  return !slot.is_filling && !is_outranked && (slot.passes < kMostPasses || !passes(slot, sequence));
}

bool SlotManager::lets_start(Sequence& sequence) {
  if (!sequence.adapter) return true;
  Slot* slot = slot_of(sequence);
  if (slot != nullptr && admits(*slot, sequence)) return true;
  if (slot != nullptr) slot->expected.erase(sequence.order());
  (slot != nullptr ? slot->waiting : without_slot_).emplace(sequence.order(), &sequence);
  deal_slots();
  return false;
}

// A slot's own go first, or one that has just been filled would be dealt out again.
void SlotManager::recall(std::vector<Sequence*>& sequences) {
  while (std::exchange(has_changed_, false)) {
    recall_admitted(sequences);
    deal_slots();
  }
}

void SlotManager::recall_admitted(std::vector<Sequence*>& sequences) {
  for (Slot& slot : slots_) {
    while (!slot.waiting.empty() && admits(slot, *slot.waiting.begin()->second)) {
      slot.passes += passes(slot, *sequences.emplace_back(slot.waiting.begin()->second)) ? 1 : 0;
      slot.expected.insert(slot.waiting.extract(slot.waiting.begin()));
    }
  }
}

void SlotManager::deal_slots() {
  while (!without_slot_.empty()) {
    const Sequence& first = *without_slot_.begin()->second;
    const auto is_taken = [&](const Slot& slot) {
      return slot.holders > 0 || slot.is_filling ||
             (!slot.expected.empty() && slot.expected.begin()->second->priority <= first.priority);
    };
    const auto slot = std::ranges::min_element(slots_, {}, [&](const Slot& one) {
      return std::tuple(is_taken(one), !one.expected.empty(), one.last_use);
    });
    if (is_taken(*slot)) return;

    empty(*slot);
    const auto index = static_cast<int>(slot - slots_.begin());
    *slot = {.adapter = first.adapter,
             .is_filling = true,
             .claimant = first.id,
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
  const std::optional<RequestId> claimant = answered.claimant;
  empty(answered);
  return claimant;
}

void SlotManager::take_hit(Sequence& sequence, int /*hit*/) {
  if (!sequence.adapter || sequence.slot != kNone) return;
  Slot* slot = slot_of(sequence);
  TENON_ASSERT(slot != nullptr && !slot->is_filling);
  sequence.slot = static_cast<int>(slot - slots_.data());
  ++slot->holders;
  slot->passes += passes(*slot, sequence) ? 1 : 0;
  slot->expected.erase(sequence.order());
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
  slot->expected.erase(sequence.order());
  if (slot->claimant == sequence.id) slot->claimant.reset();
  if (std::exchange(sequence.slot, kNone) == kNone) return;
  --slot->holders;
  slot->last_use = ++uses_;
}

}  // namespace tenon
