#pragma once

#include <string>
#include <vector>

#include <optional>
#include "engine/schedule/block_pool.h"
#include "engine/schedule/cache_manager.h"
#include "engine/schedule/scheduled_step.h"
#include "engine/schedule/sequence.h"

namespace tenon {

struct MediaCacheConfig {
  int blocks = 0;  // of the encoder cache
  int block_rows =
      0;          // an output has as many blocks as its rows need; if it fills a page or is seen whole, one
  int pages = 0;  // of the cross cache; none if outputs take the place of tokens
  bool is_seen_whole = false;  // whether a piece's tokens see one another, so that no step may end among them

  int overrun() const { return is_seen_whole ? block_rows - 1 : 0; }
};

// A piece that is to be encoded. The first of an output's blocks is its slot, which names it.
struct EncoderJob {
  std::vector<BlockId> blocks;
  RequestId request = 0;
  int item = 0;
  int piece = 0;
};

// What the encoder is to start, and what it need no longer finish. Each job is answered either way.
struct EncoderOrders {
  std::vector<EncoderJob> jobs;
  std::vector<BlockId> abandoned;
};

// The scheduler's books for media: which outputs and pages exist or are on their way, and who holds them.
// Both are found again by content. A sequence asks for its outputs in order and gives each back once it is
// used, so whoever holds one can advance, and room for the largest is enough for any prompt. While the first
// that has none waits for room, later ones take none, so small outputs cannot starve a large one.
class MediaCache final : public CacheManager {
 public:
  explicit MediaCache(const MediaCacheConfig& config);

  int held() const;

  // A sequence holds all of its pages for as long as it runs.
  bool has_room(Sequence& sequence, int hit, int& free_blocks) const override;
  void take_hit(Sequence& sequence, int hit) override;
  void release(Sequence& sequence) override;

  // Finds the outputs that a running sequence needs next, or orders them, as far as there is room.
  void prepare(Sequence& sequence);
  // As far as its media is ready. It may have the step fill one of the sequence's pages.
  int reach(Sequence& sequence, int wanted, int limit, ScheduledStep& scheduled) override;
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) override;
  void complete(const ScheduledStep& scheduled) override;

  EncoderOrders take_orders() { return std::exchange(orders_, {}); }
  // Ends a job. Those who hold a slot that was not filled must be removed.
  void answer(BlockId slot, bool filled);

 private:
  enum class Slot : uint8_t { kOrdered, kAbandoned, kFilled };
  struct Output {
    Slot state = Slot::kOrdered;
    std::vector<BlockId> blocks;
  };

  bool is_cross() const { return pages_.capacity() > 0; }
  bool needs_output(const Sequence& sequence, const PieceUse& use) const;
  bool is_ready(const PieceUse& use) const {
    return use.slot != kNone && outputs_[use.slot].state == Slot::kFilled;
  }
  bool take_slot(const Sequence& sequence, PieceUse& use);
  void release_slot(PieceUse& use);
  void retain_output(BlockId slot);
  void release_output(BlockId slot);
  void withdraw_output(BlockId slot);
  void hold_for_step(BlockId slot, ScheduledStep& scheduled);
  void attach_masks(const Sequence& sequence, Range positions, Step& step) const;

  int block_rows_;
  bool is_seen_whole_;
  BlockPool blocks_;
  BlockPool pages_;
  std::vector<Output> outputs_;  // by slot
  std::optional<Sequence::Order> first_without_room_;
  std::vector<bool> page_is_filled_;  // or will be by a step that has been scheduled
  EncoderOrders orders_;
};

}  // namespace tenon
