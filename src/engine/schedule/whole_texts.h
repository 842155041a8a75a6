#pragma once

#include "engine/schedule/cache_manager.h"

namespace tenon {

// For a model that takes each text in one step. A text encoder's tokens see one another, and its keys and
// values need blocks only within that step; see CacheGroup::transient.
class WholeTexts final : public CacheManager {
 public:
  WholeTexts(bool is_encoder, int block_size) : is_encoder_(is_encoder), block_size_(block_size) {}

  bool has_room(Sequence& /*sequence*/, int /*hit*/, int& /*free_blocks*/) const override { return true; }
  void take_hit(Sequence& /*sequence*/, int /*hit*/) override {}
  int reach(Sequence& /*sequence*/, int /*wanted*/, int limit, ScheduledStep& /*scheduled*/) override {
    return limit;
  }
  void attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) override;
  void release(Sequence& /*sequence*/) override {}

 private:
  bool is_encoder_;
  int block_size_;
};

}  // namespace tenon
