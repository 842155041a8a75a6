#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "graph/sampling.h"
#include "plan/options.h"
#include "sampling/params.h"

namespace tenon {

// What a sample depends on, besides the logits.
struct SampleInputs {
  const SamplingParams& params;
  uint64_t seed = 0;
  std::span<const TokenId> tokens;  // the prompt, then the output so far
  size_t prompt_length = 0;
  const Constraint* constraint = nullptr;
  LogprobsMode logprobs_mode;

  std::span<const TokenId> output() const { return tokens.subspan(prompt_length); }
};

inline Penalties penalties_of(const SamplingParams& params) {
  return {params.repetition_penalty, params.presence_penalty, params.frequency_penalty};
}

// Whether tokens are drawn from anything but the model's own distribution.
bool changes_distribution(const SamplingParams& params);

// Whether a row has a NaN or plus infinity, and so cannot be sampled.
bool has_overflowed(std::span<const float> logits);

// Turns one row of logits, padded to whole panels, into a token or log-probabilities. One for each thread.
class Sampler {
 public:
  // `scratch` has host::sampler_bytes.
  Sampler(const cpu::Kernels& kernels, int vocab_size, float* scratch);

  TokenId sample(std::span<const float> logits, const SampleInputs& inputs);

  // `count` is how many of the likeliest to list; -1 for all.
  PositionLogprobs logprobs(std::span<const float> logits, TokenId chosen, int count, bool as_logits = false);
  // The same of the distribution that sample() has just drawn from. Its logits must still be there.
  PositionLogprobs processed_logprobs(TokenId chosen, int count, bool as_logits);

 private:
  std::span<const float> adjust(std::span<const float> logits, const SampleInputs& inputs);
  void penalize(const SampleInputs& inputs);
  void ban_stopping(std::span<const TokenId> stop_tokens);
  std::span<const float> keep_top_k(std::span<const float> logits, int k);
  float top_p_floor(float top_p, float floor);
  TokenId race(TokenId favourite, float floor, uint64_t stream) const;

  const cpu::Kernels& kernels_;
  std::span<float> row_;
  std::span<float> spare_;

  // What the latest sample was drawn from. With `floor` above 0 the scores have become weights, in `row_`.
  struct Drawn {
    std::span<const float> scores;
    float floor = 0;
    float best = 0;  // the favourite's logit over the temperature
  } drawn_;
};

}  // namespace tenon
