#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "graph/sampling.h"
#include "sampling/params.h"

namespace tenon {

// What a sample depends on, besides the logits.
struct SampleInputs {
  const SamplingParams& params;
  uint64_t seed = 0;
  std::span<const TokenId> tokens;  // the prompt, then the output so far
  size_t prompt_length = 0;
  const Constraint* constraint = nullptr;

  std::span<const TokenId> output() const { return tokens.subspan(prompt_length); }
};

inline Penalties penalties_of(const SamplingParams& params) {
  return {params.repetition_penalty, params.presence_penalty, params.frequency_penalty};
}

// Whether a row has a NaN or plus infinity, and so cannot be sampled.
bool has_overflowed(std::span<const float> logits);

// Turns one row of logits, padded to whole panels, into a token or log-probabilities. One for each thread.
class Sampler {
 public:
  // `scratch` has host::sampler_bytes.
  Sampler(const cpu::Kernels& kernels, int vocab_size, float* scratch);

  TokenId sample(std::span<const float> logits, const SampleInputs& inputs);

  // `count` is how many of the likeliest to list; -1 for all.
  PositionLogprobs logprobs(std::span<const float> logits, TokenId chosen, int count);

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
};

}  // namespace tenon
