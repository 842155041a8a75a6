#include "sampling/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "backend/host/sizing.h"
#include "support/dice.h"

namespace tenon {
namespace {

class Logits {
 public:
  explicit Logits(std::vector<float> values)
      : size_(static_cast<int>(values.size())),
        padded_(std::move(values)),
        scratch_(host::sampler_bytes(size_) / sizeof(float), NAN),
        sampler_(*cpu::supported_kernels().front(), size_, scratch_.data()) {
    padded_.resize(round_up(size_, kPanel), INFINITY);
  }

  TokenId sample(const SamplingParams& params, const std::vector<TokenId>& tokens = {},
                 size_t prompt_length = 0, uint64_t seed = 0) {
    return sampler_.sample(std::span(padded_).first(size_), {params, seed, tokens, prompt_length});
  }
  PositionLogprobs logprobs(TokenId chosen, int count) {
    return sampler_.logprobs(std::span(padded_).first(size_), chosen, count);
  }

 private:
  int size_;
  std::vector<float> padded_;
  std::vector<float> scratch_;
  Sampler sampler_;
};

// The textbook way: sort, and cut by min-p, then top-k, then top-p.
std::vector<double> expected_distribution(const std::vector<float>& logits, const SamplingParams& params) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return logits[i]; });
  const auto weight = [&](size_t i) {
    return std::exp((double{logits[i]} - logits[order[0]]) / params.temperature);
  };
  std::erase_if(order, [&](size_t i) { return weight(i) < params.min_p; });
  if (params.top_k > 0) order.resize(std::min<size_t>(order.size(), params.top_k));
  double total = 0;
  for (const size_t i : order) total += weight(i);

  std::vector<double> shares(logits.size());
  double kept = 0;
  for (const size_t i : order) {
    if (kept < params.top_p * total) kept += shares[i] = weight(i);
  }
  for (double& share : shares) share /= kept;
  return shares;
}

TEST(Sampler, DrawsFollowTheTruncatedDistribution) {
  constexpr int kSamples = 4000;
  for (int round = 0; round < 30; ++round) {
    testing::Dice dice(round);
    std::vector<float> values(dice.between(2, 70));
    for (float& value : values) value = dice.real(-3, 3);
    const SamplingParams params{.temperature = dice.one_of({0.5F, 1.0F, 3.0F}),
                                .top_p = dice.one_of({1.0F, 0.9F, 0.5F, 0.01F}),
                                .top_k = dice.one_of({0, -1, 1, 5, 30, 1000}),
                                .min_p = dice.one_of({0.0F, 0.0F, 0.2F})};
    Logits logits(values);
    std::vector<int> counts(values.size());
    // Neighbouring seeds and neighbouring output positions must both give independent samples.
    for (int i = 0; i < kSamples; ++i)
      ++counts[logits.sample(params, std::vector<TokenId>(i % 50), 0, i / 50)];

    const std::vector<double> shares = expected_distribution(values, params);
    for (size_t token = 0; token < values.size(); ++token) {
      const double mean = kSamples * shares[token];
      EXPECT_NEAR(counts[token], mean, mean == 0 ? 0 : 4.5 * std::sqrt(mean) + 2) << "round " << round;
    }
  }
}

TEST(Sampler, GreedyTakesTheFirstOfTheLikeliest) {
  EXPECT_EQ(Logits({1, 3, 3, 2}).sample({.temperature = 0}), 1);
}

TEST(Sampler, RepetitionCountsThePromptAndTheOtherPenaltiesDoNot) {
  Logits logits({4, 3, 2.5F});
  EXPECT_EQ(logits.sample({.temperature = 0, .repetition_penalty = 2}, {0, 1}, 1), 2);
  EXPECT_EQ(logits.sample({.temperature = 0, .repetition_penalty = 1.2F}, {0, 0, 0}, 1), 0);  // applied once
  EXPECT_EQ(logits.sample({.temperature = 0, .presence_penalty = 2}, {0, 1}, 1), 0);
  EXPECT_EQ(logits.sample({.temperature = 0, .presence_penalty = 2}, {1, 0}, 1), 1);
  EXPECT_EQ(logits.sample({.temperature = 0, .presence_penalty = 0.6F}, {0, 0}), 0);
  EXPECT_EQ(logits.sample({.temperature = 0, .frequency_penalty = 0.6F}, {0, 0}), 1);
  EXPECT_EQ(Logits({-1, -1.5F}).sample({.temperature = 0, .repetition_penalty = 2}, {0}, 1), 1);
}

TEST(Sampler, BiasesAndBans) {
  Logits logits({4, 3, 2});
  EXPECT_EQ(logits.sample({.temperature = 0, .logit_bias = {{2, 2.5F}}}), 2);
  EXPECT_EQ(logits.sample({.temperature = 0, .logit_bias = {{0, 50.0F}}, .allowed_token_ids = {{2, 1}}}), 1);
  const SamplingParams word{.temperature = 0, .bad_words = {{2, 0}}};
  EXPECT_EQ(logits.sample(word, {1, 2}), 1);
  EXPECT_EQ(logits.sample(word, {2, 1}), 0);
  EXPECT_EQ(logits.sample(word, {2}, 1), 0);
  const SamplingParams early{.temperature = 0, .min_tokens = 2, .stop_token_ids = {0}};
  EXPECT_EQ(logits.sample(early, {1, 1}, 1), 1);
  EXPECT_EQ(logits.sample(early, {1, 1, 1}, 1), 0);
  EXPECT_EQ(logits.sample({.allowed_token_ids = {{2}}, .bad_words = {{2, 2}}}, {2}), 2);
}

TEST(Sampler, ExtremeValuesStillGiveAToken) {
  for (const float odd : {NAN, INFINITY, -INFINITY}) {
    const TokenId token = Logits({odd, 1, odd}).sample({.top_p = 0.5F, .top_k = 2});
    EXPECT_TRUE(token >= 0 && token < 3);
  }
  EXPECT_EQ(Logits({1, 2, 0}).sample({.temperature = 3e38F, .top_k = 1}), 1);
  EXPECT_EQ(Logits({1, 2, 0}).sample({.temperature = 1e-5F}), 1);
}

TEST(Sampler, LogprobsAreRankedAndNormalised) {
  Logits logits({std::log(0.1F) + 50, std::log(0.6F) + 50, std::log(0.3F) + 50});
  const PositionLogprobs result = logits.logprobs(0, 2);
  EXPECT_EQ(result.chosen.rank, 3);
  EXPECT_NEAR(result.chosen.logprob, std::log(0.1), 1e-5);
  ASSERT_EQ(result.top.size(), 2);
  EXPECT_EQ(result.top[0].token, 1);
  EXPECT_EQ(result.top[1], logits.logprobs(2, 0).chosen);
  EXPECT_EQ(logits.logprobs(0, -1).top.size(), 3);
}

}  // namespace
}  // namespace tenon
