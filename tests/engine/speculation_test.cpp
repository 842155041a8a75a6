// Engines with speculation, against the same engines without it.

#include <gmock/gmock.h>

#include <numeric>

#include "base/error.h"
#include "support/engines.h"

namespace tenon {
namespace {

using testing::Dice;
using testing::Outcome;
using testing::Traffic;
using Method = SpeculationOptions::Method;

constexpr std::array kMethods{Method::kNgram, Method::kDraftModel};

class Speculation : public testing::Engines {
 protected:
  // Dummy weights go by their names, so the draft is the model itself, in fewer bits.
  SpeculationOptions guessing(Method method, int tokens = 5) const {
    return {.method = method, .tokens = tokens, .folder = folder(), .quantization = Quantization::kInt4};
  }

  void SetUp() override {
    Engines::SetUp();
    configure(R"({"model_type": "llama", "hidden_size": 64, "vocab_size": 90, "intermediate_size": 128,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
  }

  EngineStats stats_of(const EngineOptions& options, int requests, const SamplingParams& params,
                       const Constraint& constraint = {}) const {
    Traffic traffic(requests);
    for (Request& request : traffic.requests) {
      request.prompt = {1, 2, 3};
      request.params = params;
      request.constraint = constraint;
    }
    const auto engine = start(options);
    traffic.through(*engine);
    return engine->stats();
  }
};

// Like a grammar, it has a state, which a token shown twice or out of turn would spoil.
Constraint stateful_constraint() {
  return [seen = std::vector<TokenId>(), calls = size_t{0}](std::span<const TokenId> output,
                                                            std::span<float> logits) mutable {
    EXPECT_EQ(output.size(), calls++);
    if (!output.empty()) seen.push_back(output.back());
    EXPECT_TRUE(std::ranges::equal(seen, output));
    if (calls % 11 == 0) logits[seen.back()] = -std::numeric_limits<float>::infinity();
  };
}

// Every way to sample and to end, on text that often repeats itself.
void vary(Traffic& traffic, uint64_t seed) {
  Dice dice(seed);
  for (size_t i = 0; i < traffic.requests.size(); ++i) {
    Request& request = traffic.requests[i];
    SamplingParams& params = request.params;
    const auto sometimes = [&] { return dice.between(0, 3) == 0; };
    params.temperature = dice.one_of({0.0F, 0.0F, 0.3F, 1.0F});
    if (dice.coin()) params.logit_bias = {{3, 12}, {4, 9}};
    if (sometimes()) params.top_k = 3;
    if (sometimes()) params.top_p = 0.6F;
    if (sometimes()) params.frequency_penalty = 0.1F;
    if (sometimes()) params.repetition_penalty = 1.05F;
    if (sometimes()) params.bad_words = {{3, 3, 3, 3, 3, 3, 3}};
    if (sometimes()) params.stop_token_ids = {dice.one_of({3, 4})};
    if (dice.coin()) params.min_tokens = dice.between(0, 20);
    if (sometimes()) request.constraint = stateful_constraint();
    if (!sometimes()) continue;
    // As a stop string does.
    request.sink = [sink = request.sink, left = dice.between(1, 30)](RequestUpdate&& update) mutable {
      const bool stops = --left == 0;
      if (stops) update.finish = FinishReason::kStop;
      sink(std::move(update));
      return stops ? Flow::kStop : Flow::kContinue;
    };
  }
}

TEST_F(Speculation, ChangesNoBitOfAnyRequest) {
  for (const Method method : kMethods) {
    EngineStats totals;
    for (uint64_t seed = 0; seed < 10; ++seed) {
      const auto run = [&](Engine& engine) {
        Traffic traffic(8);
        vary(traffic, seed);
        return traffic.through(engine);
      };
      Dice dice(seed);
      const std::optional<DType> cache = dice.one_of<std::optional<DType>>({std::nullopt, DType::kInt8});
      const auto engine = start({.kv_cache_dtype = cache,
                                 .num_gpu_blocks_override = dice.one_of({13, 20, 100}),
                                 .enable_prefix_caching = dice.between(0, 3) > 0,
                                 .max_num_seqs = dice.one_of({1, 3, 8}),
                                 .max_num_batched_tokens = dice.one_of({4, 9, 256}),
                                 .speculation = guessing(method, dice.one_of({1, 4, 32})),
                                 .tensor_parallel_size = dice.one_of({1, 1, 2}),
                                 .pipeline_parallel_size = dice.one_of({1, 1, 3}),
                                 .threads = seed % 4 == 0 ? 2 : 1});
      const std::vector<Outcome> plain = run(*start({.kv_cache_dtype = cache, .threads = 1}));
      // The second time, from whatever the first left in the prefix cache.
      EXPECT_TRUE(run(*engine) == plain && run(*engine) == plain) << "seed " << seed;
      const EngineStats stats = engine->stats();
      const auto& [drafts, unverified, accepted, accepted_at] = stats.speculation;
      EXPECT_EQ(std::accumulate(accepted_at.begin(), accepted_at.end(), uint64_t{0}), accepted);
      totals.preemptions += stats.preemptions;
      totals.speculation.draft_tokens += unverified;
      totals.speculation.accepted_tokens += accepted;
    }
    EXPECT_GT(totals.preemptions, 0);
    EXPECT_GT(totals.speculation.accepted_tokens, 500);
    EXPECT_GT(totals.speculation.draft_tokens - totals.speculation.accepted_tokens, 100);
  }
}

TEST_F(Speculation, ChangesNoBitOfRequestsWithMedia) {
  for (const MediaFamily family : testing::kFamilies) {
    Dice dice(0);
    configure(testing::media_config(family, dice, true));
    const auto run = [&](Engine& engine) {
      testing::Album album;
      Traffic traffic(6);
      album.illustrate(traffic.requests, *engine.limits().media);
      for (Request& request : traffic.requests) request.params.logit_bias = {{3, 30}, {4, 28}};
      return traffic.through(engine);
    };
    const auto engine = start({.num_gpu_blocks_override = 26,
                               .max_num_seqs = 3,
                               .max_num_batched_tokens = 13,
                               .speculation = guessing(Method::kNgram),
                               .threads = 1,
                               .limit_mm_per_prompt = {{"image", 2}}});
    EXPECT_TRUE(run(*engine) == run(*start({.threads = 1})));
    EXPECT_GT(engine->stats().speculation.accepted_tokens, 0);
    EXPECT_EQ(engine->stats().blocks_used, 0);
  }
}

TEST_F(Speculation, CancellingWithDraftTokensUnderWayHarmsNoOtherRequest) {
  for (const Method method : kMethods) {
    const auto engine = start({.speculation = guessing(method), .pipeline_parallel_size = 3});
    Traffic whole(3);
    Traffic cut(3);
    for (Traffic* traffic : {&whole, &cut}) {
      for (Request& request : traffic->requests) {
        request.prompt = {3, 3, 3};
        request.params = {.temperature = 0, .logit_bias = {{3, 50}}, .max_tokens = 150, .logprobs = 1};
      }
    }
    cut.requests[0].sink = [&, sink = cut.requests[0].sink, left = 20](RequestUpdate&& update) mutable {
      if (--left == 0) engine->cancel(2);
      return sink(std::move(update));
    };
    const std::vector<Outcome>& outcomes = cut.through(*engine);
    whole.through(*start({}));
    EXPECT_TRUE(outcomes[0] == whole.outcomes[0] && outcomes[2] == whole.outcomes[2]);
    EXPECT_EQ(outcomes[1].finish, FinishReason::kAbort);
    EXPECT_GT(engine->stats().speculation.accepted_tokens, 0);
  }
}

TEST_F(Speculation, ADraftThatSharesTheNoiseAgreesOnSampledTokens) {
  // With noise of its own, one draft token in about 90 would be right.
  const EngineStats stats =
      stats_of({.speculation = guessing(Method::kDraftModel)}, 1, {.temperature = 5, .max_tokens = 190});
  EXPECT_GT(stats.speculation.accepted_tokens, 0.6 * static_cast<double>(stats.speculation.draft_tokens));
  EXPECT_LT(stats.steps, 190 / 2);
}

TEST_F(Speculation, BacksOffFromDraftsThatFail) {
  // The draft knows nothing of the constraint, and no pair of these tokens is followed as it was before.
  const Constraint contrary = [](std::span<const TokenId> output, std::span<float> logits) {
    logits[output.size() % 3 == 2 ? 10 + output.size() / 3 : output.size() % 3] = 1000;
  };
  for (const Method method : kMethods) {
    SpeculationOptions options = guessing(method);
    const SpeculationStats stats =
        stats_of({.speculation = options}, 1, {.logit_bias = {{89, 100}}, .max_tokens = 190}, contrary)
            .speculation;
    EXPECT_EQ(stats.accepted_tokens, 0);
    EXPECT_THAT(stats.draft_tokens, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(20)));
  }
}

TEST_F(Speculation, BacksOffFromLargeBatches) {
  const SamplingParams monotone{.temperature = 0, .logit_bias = {{3, 100}}, .max_tokens = 60};
  for (const Method method : kMethods) {
    SpeculationOptions options = guessing(method);
    EXPECT_LT(stats_of({.speculation = options}, 2, monotone).steps, 30);
    EXPECT_EQ(stats_of({.speculation = options}, 32, monotone).speculation.drafts, 0);
    options.disable_by_batch_size = 2;
    EXPECT_EQ(stats_of({.speculation = options}, 2, monotone).speculation.drafts, 0);
  }
}

}  // namespace
}  // namespace tenon
