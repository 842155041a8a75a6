#pragma once

#include <span>
#include "engine/speculation/drafter.h"
#include "ranks/ranks.h"
#include "sampling/sampler.h"

namespace tenon {

// Runs a draft's steps, and samples by each request's own rules and noise: where the draft and the model
// nearly agree on the probabilities, they sample the same token.
class DraftSampler {
 public:
  // `ranks` and `kernels` must outlive it.
  DraftSampler(Ranks& ranks, int vocab_size, const cpu::Kernels& kernels)
      : ranks_(ranks), vocab_size_(vocab_size), sampler_(kernels, vocab_size, ranks.sampler_room().scratch) {}

  // Adds a token to each of `turns`, whose logit rows the step has. Logits that are not numbers end the turn.
  void run(Step& step, std::span<Turn* const> turns, Scheduler& scheduler);

 private:
  Ranks& ranks_;
  int vocab_size_;
  Sampler sampler_;
};

}  // namespace tenon
