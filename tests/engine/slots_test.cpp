// How the scheduler deals the adapters' slots out.

#include <deque>
#include <map>

#include "engine/schedule/scheduler.h"
#include "support/property.h"

namespace tenon {
namespace {

using testing::check_property;
using testing::pick;

// Stands in for the ranks, and checks that each row finds its own adapter in its slot.
class Slots {
 public:
  Slots(int slots, int places, int stages = 1, int blocks = 1000)
      : scheduler_({.token_budget = 32,
                    .max_sequences = places,
                    .caches = {.block_size = 4, .blocks = blocks, .adapter_slots = slots},
                    .stages = stages}),
        stages_(stages),
        contents_(slots, kNone) {}

  RequestId add(int adapter, int output, int64_t priority = 0) {
    Sequence sequence{
        .id = adapters_.size(), .priority = priority, .tokens = std::vector<TokenId>(pick(1, 20), 1)};
    if (adapter != kNone) sequence.adapter = sequence.root = digest_of({bytes_of(adapter)});
    left_[sequence.id] = output;
    adapters_.push_back(adapter);
    scheduler_.add(std::move(sequence));
    return adapters_.size() - 1;
  }

  void cancel(RequestId id) {
    if (left_.erase(id) > 0) scheduler_.remove(id);
  }

  // Returns whether anything happened, or is under way.
  bool step(bool fills = true, bool fails = false) {
    const bool was_filling = !filling_.empty();
    if (fills && was_filling) answer(!fails);
    while (std::ssize(outstanding_) < stages_ && schedule()) {
    }
    if (outstanding_.empty()) return was_filling || !filling_.empty();

    const ScheduledStep& oldest = outstanding_.front();
    for (size_t i = 0; i < oldest.requests.size(); ++i) {
      const int slot = oldest.step.sequences[i].adapter;
      RC_ASSERT((slot == kNone ? kNone : contents_.at(slot)) == adapters_[oldest.requests[i]]);
    }
    scheduler_.apply(oldest, std::vector<TokenId>(oldest.logits.size(), 9));
    for (const auto& row : oldest.logits) {
      if (!is_done(row.id) && --left_[row.id] == 0) cancel(row.id);
    }
    outstanding_.pop_front();
    return true;
  }

  bool is_done(RequestId id) const { return !left_.contains(id); }
  int open() const { return static_cast<int>(left_.size()); }
  int fills() const { return fills_; }
  Scheduler& scheduler() { return scheduler_; }

 private:
  bool schedule() {
    ScheduledStep next = scheduler_.schedule();
    for (const auto [slot, request] : scheduler_.slots().take_orders()) {
      contents_[slot] = kNone;
      filling_.push_back({slot, request});
      ++fills_;
    }
    for (const StepSequence& sequence : next.step.sequences)
      RC_ASSERT(sequence.adapter == kNone || contents_[sequence.adapter] != kNone);
    if (next.step.empty()) return false;
    outstanding_.push_back(std::move(next));
    return true;
  }

  void answer(bool filled) {
    const auto [slot, request] = filling_.front();
    filling_.pop_front();
    if (filled) contents_[slot] = adapters_[request];
    const std::optional<RequestId> stranded = scheduler_.slots().answer(slot, filled);
    RC_ASSERT(stranded.has_value() == (!filled && !is_done(request)));
    if (stranded) cancel(*stranded);
  }

  Scheduler scheduler_;
  int stages_;
  std::vector<int> contents_;
  std::vector<int> adapters_;  // by request
  std::map<RequestId, int> left_;
  std::deque<ScheduledStep> outstanding_;
  std::deque<SlotOrder> filling_;
  int fills_ = 0;
};

TEST(AdapterSlots, EveryRowFindsItsAdapterAndEveryRequestEnds) {
  check_property(300, [] {
    Slots slots(pick(1, 3), pick(1, 8), pick(1, 3), pick(8, 40));
    const int priorities = pick(0, 2);
    for (RequestId last = 0; last < 40; last = slots.add(pick(kNone, 4), pick(1, 10), pick(0, priorities))) {
      for (int i = pick(0, 3); i > 0; --i) slots.step(pick(0, 2) == 0, pick(0, 9) == 0);
      const RequestId some = pick(0, static_cast<int>(last));
      if (slots.is_done(some)) continue;
      if (pick(0, 5) == 0) {
        slots.cancel(some);
      } else if (slots.scheduler().sequence(some).slot != kNone) {
        slots.scheduler().pause(some);
      }
    }
    for (RequestId id = 0; id <= 40; ++id) {
      if (!slots.is_done(id)) slots.scheduler().resume(id);
    }
    for (int steps = 0; slots.step(); ++steps) RC_ASSERT(steps < 5000);
    RC_ASSERT(slots.open() == 0);
    RC_ASSERT(slots.scheduler().waiting() + slots.scheduler().running() == 0);
  });
}

TEST(AdapterSlots, ARequestThatWaitsForOneHoldsNobodyUpAndIsNotStarved) {
  check_property(50, [] {
    const int count = pick(1, 3);
    Slots slots(count, 64);
    const auto busy_step = [&] {
      slots.add(pick(0, count - 1), 8);
      slots.step();
    };
    for (int adapter = 0; adapter < count; ++adapter) slots.add(adapter, 40);
    for (int i = 0; i < 10; ++i) busy_step();
    const RequestId waiter = slots.add(count, 1);
    const std::array others{slots.add(kNone, 1), slots.add(0, 1)};
    for (int i = 0; i < 4; ++i) busy_step();
    RC_ASSERT(slots.is_done(others[0]) && slots.is_done(others[1]) && !slots.is_done(waiter));
    for (int i = 0; i < 80; ++i) busy_step();
    RC_ASSERT(slots.is_done(waiter));
  });
}

TEST(AdapterSlots, ABatchFillsEachAdapterOnceAndAHigherPriorityPassesIt) {
  check_property(20, [] {
    Slots slots(1, 4);
    for (int i = 0; i < 150; ++i) slots.add(i % 3, 2);
    while (slots.step()) {
    }
    RC_ASSERT(slots.fills() == 3);

    for (int i = 0; i < 100; ++i) slots.add(0, 4);
    for (int i = pick(0, 9); i > 0; --i) slots.step();
    const RequestId urgent = slots.add(1, 1, -1);
    for (int i = 0; i < 12; ++i) slots.step();
    RC_ASSERT(slots.is_done(urgent));
  });
}

}  // namespace
}  // namespace tenon
