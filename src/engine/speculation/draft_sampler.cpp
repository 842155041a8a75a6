#include "engine/speculation/draft_sampler.h"

#include <limits>
#include <vector>
#include "sampling/device_sampling.h"

namespace tenon {

namespace {

// Without the request's constraint, which may see only tokens that are certain.
SampleInputs inputs_of(const Turn& turn) {
  return {*turn.params, turn.seed, turn.sequence->tokens, static_cast<size_t>(turn.prompt_length)};
}

}  // namespace

void DraftSampler::run(Step& step, std::span<Turn* const> turns, Scheduler& scheduler) {
  if (ranks_.samples_on_device()) {
    for (const Turn* turn : turns) DeviceSampling().add_sample(inputs_of(*turn), vocab_size_, step);
  }
  std::vector<TokenId> tokens(turns.size(), kNone);
  ranks_.start(step);
  const std::span<const Sampled> sampled = ranks_.finish([&](RowsView logits, Range rows) {
    for (int row = rows.begin; row < rows.end; ++row) {
      const std::span<const float> own = logits[row - rows.begin];
      if (!has_overflowed(own)) tokens[row] = sampler_.sample(own, inputs_of(*turns[row]));
    }
  });
  for (int row = 0; row < std::ssize(sampled); ++row) {
    if (!step.wants_logits(row) && sampled[row].logprob < std::numeric_limits<float>::infinity())
      tokens[row] = sampled[row].token;
  }
  for (size_t row = 0; row < tokens.size(); ++row) turns[row]->add(tokens[row], scheduler);
}

}  // namespace tenon
