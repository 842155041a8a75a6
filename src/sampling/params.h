#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>
#include "base/token.h"

namespace tenon {

// How to choose one sequence's tokens. It speaks only of ids: text belongs to the front end.
struct SamplingParams {
  float temperature = 1;  // 0: greedy
  float top_p = 1;
  int top_k = 0;  // 0 or -1: all
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::optional<std::vector<TokenId>> allowed_token_ids;
  // The last token of each is banned while the output ends with the others.
  std::vector<std::vector<TokenId>> bad_words;
  std::optional<uint64_t> seed;

  // 0 only scores the prompt. Generation also ends at the model's maximum length.
  int max_tokens = 16;
  // Stop tokens are banned until this many tokens are out.
  int min_tokens = 0;
  // End-of-sequence ids belong here too, unless they are to be ignored.
  std::vector<TokenId> stop_token_ids;

  // How many of the likeliest tokens to report at each position; -1 for all.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;  // 1 for the likeliest

  bool operator==(const TokenLogprob&) const = default;
};

// The model's own distribution at one position, before temperature and penalties.
struct PositionLogprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;  // likeliest first

  bool operator==(const PositionLogprobs&) const = default;
};

// Changes a sequence's logits, after biases and penalties, before each of its tokens is sampled. It rules a
// token out with minus infinity. It runs on the sampler's threads, once for each token and in order, and must
// not throw.
using Constraint = std::function<void(std::span<const TokenId> output, std::span<float> logits)>;

}  // namespace tenon
