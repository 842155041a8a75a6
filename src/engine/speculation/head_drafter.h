#pragma once

#include <unordered_map>
#include "engine/speculation/draft_odds.h"
#include "engine/speculation/draft_sampler.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/hidden_store.h"

namespace tenon {

// Drafts with a head that is part of the model's programs. The model's steps keep the head's cache up to
// date, so each draft token is one row, whatever came before. The step that checks a draft token overwrites
// what the head made of it.
class HeadDrafter final : public Drafter {
 public:
  // `ranks` run `plan`. All three must outlive it.
  HeadDrafter(const Plan& plan, Ranks& ranks, const cpu::Kernels& kernels);

  int offer(const Turn& turn, float price) override;
  bool shares_ranks() const override { return true; }
  void prepare(ScheduledStep& scheduled, const Scheduler& scheduler) override {
    hidden_.link(scheduled.requests, scheduler, scheduled.step);
  }
  void draft(std::span<Turn> turns, Scheduler& scheduler) override;
  void review(RequestId id, int unverified, int accepted) override {
    records_.at(id).odds.review(unverified, accepted);
  }
  void forget(RequestId id) override;

 private:
  struct Record {
    DraftOdds odds;
    int last_turn = 0;  // its length then
  };

  int block_size_;
  float cost_;
  HiddenStore hidden_;
  DraftSampler sampler_;
  std::unordered_map<RequestId, Record> records_;
};

}  // namespace tenon
