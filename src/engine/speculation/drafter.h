#pragma once

#include <span>

#include "engine/schedule/scheduler.h"
#include "sampling/sampler.h"

namespace tenon {

// One sequence's turn to have its next tokens drafted.
struct Turn {
  const Sequence* sequence = nullptr;
  const SamplingParams* params = nullptr;
  uint64_t seed = 0;
  int prompt_length = 0;
  int end = 0;           // the length at which the sequence is complete
  int draft_tokens = 0;  // how many more it may have

  // Whether a draft token is still wanted, and has room in the cache.
  bool is_open(Scheduler& scheduler) const { return draft_tokens > 0 && scheduler.make_room(sequence->id); }

  // A stop token ends the turn instead: nothing is sampled after one, so its row would be of no use. So does
  // kNone.
  void add(TokenId draft_token, Scheduler& scheduler) {
    if (draft_token == kNone || std::ranges::count(params->stop_token_ids, draft_token) > 0) {
      draft_tokens = 0;
      return;
    }
    scheduler.add_draft_token(sequence->id, draft_token);
    --draft_tokens;
  }
};

// A source of draft tokens. The model checks every one, so a drafter decides speed and never output.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // How many of turn.draft_tokens are worth making, if each one's row costs the share `price` of a token.
  virtual int offer(const Turn& turn, float price) = 0;
  // Whether it runs on the model's ranks, and so only while no step is under way.
  virtual bool shares_ranks() const { return false; }
  // Adds what it needs to one of the model's steps.
  virtual void prepare(ScheduledStep& /*scheduled*/, const Scheduler& /*scheduler*/) {}

  // Makes draft tokens while the turns are open.
  virtual void draft(std::span<Turn> turns, Scheduler& scheduler) = 0;
  // The model has checked a sequence's draft tokens, and the first `accepted` were right.
  virtual void review(RequestId /*id*/, int /*unverified*/, int /*accepted*/) {}
  virtual void forget(RequestId id) = 0;

  // Grows while it works. Any thread may ask.
  virtual uint64_t ops_done() const { return 0; }
};

// Moves a chance towards what has just happened. Text changes its nature often, so the memory is short.
inline void observe(float& chance, bool happened) {
  constexpr float kWeight = 0.125F;
  chance += kWeight * ((happened ? 1.0F : 0.0F) - chance);
}

}  // namespace tenon
