// Text encoders must give the reference's bits too, however their texts are batched.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>

#include "base/bytes.h"
#include "checkpoint/dummy_weights.h"
#include "engine/pooling_steps.h"
#include "engine/schedule/whole_texts.h"
#include "models/with_pooling.h"
#include "ranks/host_ranks.h"
#include "support/dice.h"

namespace tenon {
namespace {

using testing::Dice;
using Text = std::vector<TokenId>;

constexpr int kVocabulary = 50;
constexpr int kLongest = 300;

Model random_encoder(Dice& dice) {
  const int heads = dice.between(1, 3);
  const Config config = Config::parse(fmt::format(
      R"({{"architectures": ["{}{}"], "vocab_size": {}, "hidden_size": {}, "num_attention_heads": {},
           "intermediate_size": {}, "num_hidden_layers": 2, "max_position_embeddings": {}, "local_attention": {}}})",
      dice.one_of({"Bert", "Roberta", "ModernBert"}), dice.one_of({"Model", "ForSequenceClassification"}),
      kVocabulary, heads * dice.one_of({6, 16, 32, 40, 64}), heads, dice.between(1, 70), kLongest + 2,
      dice.one_of({2, 20, 128})));
  const auto method = static_cast<PoolMethod>(dice.between(0, static_cast<int>(kPoolMethodNames.size()) - 1));
  return with_pooling(read_model(config), config, "/nonexistent", {.method = method});
}

std::vector<uint32_t> pooled_bits(const Model& model, const EngineOptions& options,
                                  const cpu::Kernels* kernels, std::span<const Text> texts) {
  const Plan plan = make_plan(model, options, {.memory_bytes = 4 * kGiB});
  HostRanks ranks(plan, DummyWeights(1), kernels);
  WholeTexts blocks(true, options.block_size);
  std::vector<uint32_t> bits;
  for (size_t next = 0; next < texts.size();) {
    ScheduledStep scheduled;
    Step& step = scheduled.step;
    while (next < texts.size() && std::ssize(step.rows) < plan.bounds.token_budget()) {
      Sequence sequence{.tokens = texts[next++]};
      append_rows(sequence, {0, sequence.known()}, step);
      blocks.attach(sequence, {0, sequence.known()}, scheduled);
      step.logit_rows.push_back(step.sequences.back().rows.end - 1);
      list_pooling_inputs(*model.pooling, {.second_segment = 3}, static_cast<int>(step.sequences.size()) - 1,
                          step);
    }
    ranks.start(step);
    ranks.finish([&](RowsView pooled, Range /*chunk*/) {
      for (int row = 0; row < pooled.rows; ++row)
        std::ranges::transform(pooled[row], std::back_inserter(bits),
                               [](float x) { return std::bit_cast<uint32_t>(x); });
    });
  }
  return bits;
}

class PoolingConformance : public ::testing::TestWithParam<int> {};

TEST_P(PoolingConformance, RandomEncoder) {
  Dice dice(GetParam());
  const Model model = random_encoder(dice);
  std::vector<Text> texts;
  for (const int longest : {1, 20, kLongest, 40, 5, 140}) {
    Text& text = texts.emplace_back(dice.between(1, longest));
    for (TokenId& token : text) token = dice.between(0, kVocabulary - 1);
  }
  EngineOptions options{.dtype = dice.dtype(), .max_num_batched_tokens = 1};
  const std::vector<uint32_t> expected = pooled_bits(model, options, nullptr, texts);
  ASSERT_GE(expected.size(), 2 * texts.size());
  for (const uint32_t bits : expected) ASSERT_TRUE(std::isfinite(std::bit_cast<float>(bits)));

  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    options.tensor_parallel_size = dice.between(1, 3);
    options.pipeline_parallel_size = dice.between(1, 2);
    options.threads = dice.between(1, 6);
    options.block_size = dice.one_of({16, 48});
    options.max_num_batched_tokens = dice.one_of({30, 1000});
    EXPECT_TRUE(pooled_bits(model, options, kernels, texts) == expected) << kernels->name;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, PoolingConformance, ::testing::Range(0, 24));

}  // namespace
}  // namespace tenon
