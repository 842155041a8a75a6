#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>
#include "engine/schedule/cache_manager.h"

namespace tenon {

// Asks for a slot to be filled with the adapter that a request has.
struct SlotOrder {
  int slot = 0;
  RequestId request = 0;
};

// The adapters' slots. A running sequence holds its adapter's, and one that nobody holds keeps its adapter
// until the room is needed. Sequences whose adapter is in no slot get one in their order.
class SlotManager final : public CacheManager {
 public:
  explicit SlotManager(int slots) : slots_(slots) {}

  bool lets_start(Sequence& sequence) override;
  void recall(std::vector<Sequence*>& sequences) override;
  bool has_room(Sequence& /*sequence*/, int /*hit*/, int& /*free_blocks*/) const override { return true; }
  void take_hit(Sequence& sequence, int hit) override;
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) override;
  void release(Sequence& sequence) override;

  // They must be taken before any sequence is removed.
  std::vector<SlotOrder> take_orders() { return std::exchange(orders_, {}); }
  // Ends an order. If the slot was not filled, returns whose it was, if that request still waits.
  std::optional<RequestId> answer(int slot, bool filled);
  // Notes that a sequence has arrived.
  void add(const Sequence& sequence) { newest_ = sequence.id; }

 private:
  using Line = std::map<Sequence::Order, Sequence*>;

  struct Slot {
    std::optional<Digest> adapter;
    bool is_filling = false;
    int holders = 0;
    std::optional<RequestId> claimant;  // for whom it is being filled, unless that one has left
    RequestId newest = 0;               // the latest arrival when it was claimed
    int passes = 0;                     // later arrivals that have started ahead of a sequence without a slot
    uint64_t last_use = 0;
    Line waiting;
    // Those that it has recalled, until they start. Only a higher priority can take it from them.
    Line expected;
  };

  Slot* slot_of(const Sequence& sequence);
  bool passes(const Slot& slot, const Sequence& sequence) const;
  bool admits(const Slot& slot, const Sequence& sequence) const;
  void recall_admitted(std::vector<Sequence*>& sequences);
  void deal_slots();
  void empty(Slot& slot);

  std::vector<Slot> slots_;
  std::map<Digest, int> by_adapter_;
  Line without_slot_;
  std::vector<SlotOrder> orders_;
  RequestId newest_ = 0;
  uint64_t uses_ = 0;
  bool has_changed_ = false;  // in a way that may let a sequence start
};

}  // namespace tenon
