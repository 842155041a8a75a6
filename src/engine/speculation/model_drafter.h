#pragma once

#include <memory>
#include <unordered_map>

#include "engine/speculation/draft_odds.h"
#include "engine/speculation/draft_sampler.h"
#include "engine/speculation/drafter.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// Drafts with a smaller model. Its cache has the blocks of the model's, and is filled only for sequences that
// it drafts for.
class ModelDrafter final : public Drafter {
 public:
  // `ranks` run plan.draft. `plan` and `kernels` must outlive it.
  ModelDrafter(const Plan& plan, std::unique_ptr<Ranks> ranks, const cpu::Kernels& kernels);

  int offer(const Turn& turn, float price) override;
  void draft(std::span<Turn> turns, Scheduler& scheduler) override;
  void review(RequestId id, int unverified, int accepted) override {
    records_.at(id).odds.review(unverified, accepted);
  }
  void forget(RequestId id) override { records_.erase(id); }
  uint64_t ops_done() const override { return ranks_->progress().front().ops_done; }

 private:
  struct Record {
    bool is_readable = false;  // whether the draft can take the prompt
    DraftOdds odds;
  };

  int resume_at(const Sequence& sequence) const;
  void add_rows(const Sequence& sequence, Range positions, Step& step);

  const Bounds& bounds_;
  int vocab_size_;
  float cost_;
  float rows_for_a_step_;
  std::unique_ptr<Ranks> ranks_;
  DraftSampler sampler_;
  std::unordered_map<RequestId, Record> records_;
  std::unordered_map<BlockId, BlockHash> full_blocks_;  // the draft's own prefix cache
};

}  // namespace tenon
