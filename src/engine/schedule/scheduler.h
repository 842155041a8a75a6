#pragma once

#include <boost/container/flat_map.hpp>
#include <ranges>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/schedule/caches.h"
#include "engine/schedule/scheduled_step.h"
#include "engine/schedule/sequence.h"
#include "engine/schedule/waiting_line.h"

namespace tenon {

struct SchedulerConfig {
  int token_budget = 0;
  int max_sequences = 0;
  CacheConfig caches;
  bool chunked_prefill = true;
  int stages = 1;  // how many steps it takes to keep the pipeline full

  // Attending to this many positions takes as long as the rest of a token's arithmetic; 0 if that is unknown.
  int positions_per_token = 0;
  int short_rope_length = std::numeric_limits<int>::max();  // see Model
};

// One rule: each sequence's scheduled tokens chase its known tokens, under one budget for each step. Within a
// priority, requests share the budget and the places, and small prompts pass large ones.
// Several steps may be outstanding. They must run, and be applied, in the order in which they were scheduled.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerConfig& config);

  void add(Sequence sequence);
  // Its blocks are freed once no outstanding step uses them.
  void remove(RequestId id);

  // The step is empty if there is nothing to do until an outstanding one is applied, or a job is answered.
  ScheduledStep schedule();
  // Lets the next step follow a sequence's outstanding one at once, with sampled_token(logit_row) in place of
  // the token that is yet to be sampled.
  void expect(RequestId id, int logit_row) { sequences_.at(id).tokens.push_back(sampled_token(logit_row)); }
  // Finds blocks for one more token of a running sequence, if the others can spare them.
  bool make_room(RequestId id);
  // Adds a token that counts as known until the model says otherwise. The sequence has room for it, is in no
  // step, and has only its last certain token left to compute.
  void add_draft_token(RequestId id, TokenId token);
  // A sequence that is held computes all but its last token.
  void hold(RequestId id, bool is_held) { sequences_.at(id).is_held = is_held; }
  // A running sequence gives up its blocks and its place, until it is resumed.
  void pause(RequestId id) { sequences_.at(id).is_paused = true; }
  void resume(RequestId id);
  void note_draft_cache(RequestId id, int tokens) { sequences_.at(id).in_draft_cache = tokens; }
  // `tokens` has an entry for each logit row; those of rows that sample are appended to their sequences. The
  // rows after a rejected draft token are ignored. Any other that has kNone is computed again.
  void apply(const ScheduledStep& scheduled, std::span<const TokenId> tokens);

  // What schedule() has asked of the encoder. They must be taken before any sequence is removed.
  EncoderOrders take_orders() { return caches_.media().take_orders(); }
  // Ends a job. If its slot was not filled, returns the sequences that needed it, which must be removed.
  std::vector<RequestId> answer(BlockId slot, bool filled);

  // Whoever fills the adapters' slots takes its orders there after each schedule(), and answers them.
  SlotManager& slots() { return caches_.slots(); }

  const Sequence& sequence(RequestId id) const { return sequences_.at(id); }
  auto running_sequences() const { return std::views::values(running_); }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return waiting_.size() + static_cast<int>(paused_.size() + aside_.size()); }
  uint64_t preemptions() const { return preemptions_; }
  const BlockPool& pool() const { return caches_.pool(); }
  int media_held() const { return caches_.media().held(); }

 private:
  // A step while it is filled.
  struct Filling {
    ScheduledStep& scheduled;
    int budget = 0;
    int places = 0;  // for sequences that decode
    bool admits = true;
    // Those from this one on, and those listed, stay out, so that their steps under way can end.
    Sequence::Order cut_off{std::numeric_limits<int64_t>::max(), std::numeric_limits<RequestId>::max()};
    std::vector<const Sequence*> resting;
  };

  void fill(ScheduledStep& scheduled);
  void stop_sequences(Filling& filling);
  void free_places(Filling& filling);
  void fill_with(int64_t priority, Filling& filling);
  void take_decoding(std::span<Sequence* const> sequences, int spared, Filling& filling);
  void take_prompts(int64_t priority, std::vector<Sequence*> prompts, Filling& filling);
  void take_small_prompts(int64_t priority, std::vector<Sequence*>& prompts, Filling& filling);
  int take_prompt(Sequence& sequence, int budget, Filling& filling);
  bool has_newcomer(int64_t priority, const Filling& filling) const;
  bool grow_or_preempt(Sequence& sequence);
  void enqueue(Sequence& sequence);
  void requeue(Sequence& sequence);
  bool steps_aside(Sequence& sequence);
  bool admit(Sequence& sequence, int budget);
  void catch_up(Sequence& sequence);
  int take(Sequence& sequence, int budget, ScheduledStep& scheduled);

  void learn(Sequence& sequence, int position, TokenId token);
  void keep_draft_tokens(Sequence& sequence, int count);
  void release_blocks(Sequence& sequence);
  void drop_if_idle(Sequence& sequence);

  SchedulerConfig config_;
  Caches caches_;
  std::unordered_map<RequestId, Sequence> sequences_;
  // Every step walks the running ones, which are bounded.
  boost::container::flat_map<Sequence::Order, Sequence*> running_;
  WaitingLine waiting_;
  std::set<RequestId> paused_;
  std::set<RequestId> aside_;  // see CacheManager::lets_start
  uint64_t preemptions_ = 0;
};

}  // namespace tenon
