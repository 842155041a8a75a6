// Every back end must give the reference's bits, however the work is cut.

#include <gtest/gtest.h>

#include <bit>

#include "backend/activations.h"
#include "backend/numeric.h"
#include "backend/reference/rows.h"
#include "ranks/self_check.h"
#include "support/conformance.h"
#include "support/formats.h"

namespace tenon {
namespace {

using testing::Bench;
using testing::bits_of;
using testing::Dice;

using testing::on_host;
using testing::Sequences;
using testing::Toy;

void check_against_reference(const Toy& toy, const std::vector<int>& lengths, Dice& dice) {
  const Sequences sequences = random_sequences(toy, lengths, dice);
  testing::check_against_reference(toy, sequences, {.dtype = dice.dtype(), .kv_cache_dtype = dice.dtype()},
                                   dice);
}

class Conformance : public ::testing::TestWithParam<int> {};

TEST_P(Conformance, RandomModel) {
  Dice dice(GetParam());
  const Toy toy = dice.toy();
  check_against_reference(toy, {dice.between(130, toy.max_length), dice.between(1, 60), dice.between(1, 20)},
                          dice);
}

TEST_P(Conformance, RandomModelWithExperts) {
  Dice dice(GetParam());
  Toy toy = dice.toy_with_experts();
  using Code = WeightFormat::Code;
  const std::array formats{WeightFormat{},
                           WeightFormat{.code = Code::kInt8, .bounded = true},
                           WeightFormat{.code = Code::kInt4, .has_zeros = true, .reordered = true},
                           WeightFormat{.code = Code::kFp8, .scale_type = DType::kF32},
                           kMxFp4Format,
                           kNvFp4Format};
  toy.format = formats.at(GetParam() % formats.size());
  check_against_reference(toy, {dice.between(129, 160), dice.between(1, 20)}, dice);
}

class RecurrentConformance : public ::testing::TestWithParam<int> {};

TEST_P(RecurrentConformance, RandomModel) {
  Dice dice(GetParam());
  const Toy toy = dice.recurrent_toy();
  const SpeculationOptions logs{SpeculationOptions::Method::kNgram, dice.one_of({1, 3, 32})};
  testing::check_against_reference(toy,
                                   random_sequences(toy, {dice.between(70, 100), dice.between(1, 20)}, dice),
                                   {.dtype = dice.dtype(), .speculation = logs}, dice);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RecurrentConformance, ::testing::Range(0, 12));

class AdapterConformance : public ::testing::TestWithParam<int> {};

TEST_P(AdapterConformance, RandomModel) {
  Dice dice(GetParam());
  Toy toy = GetParam() % 5 == 3   ? dice.recurrent_toy()
            : GetParam() % 5 == 4 ? dice.toy_with_experts()
                                  : dice.toy();
  // A norm of fewer numbers would hide what an adapter does.
  toy.width += 2;
  if (GetParam() % 2 == 1) toy.format = GetParam() % 7 == 0 ? kNvFp4Format : testing::random_format(dice);
  const Sequences sequences = random_sequences(toy, {dice.between(10, 30), dice.between(1, 12), 5}, dice);
  EngineOptions options{.dtype = dice.dtype(), .max_num_seqs = 3};
  const testing::Logits plain = Bench(toy, options, on_host(nullptr)).run(sequences, dice);
  options.lora = {true, 2};
  testing::check_against_reference(toy, sequences, options, dice);
  for (const auto& [where, bits] : Bench(toy, options, on_host(nullptr)).run(sequences, dice))
    EXPECT_EQ(bits == plain.at(where), where.first == 2);
}

INSTANTIATE_TEST_SUITE_P(Seeds, AdapterConformance, ::testing::Range(0, 12));

TEST(Softplus, IsWithinAFewUnitsOfTheLastPlace) {
  for (int i = -8000; i <= 8000; ++i) {
    const float x = static_cast<float>(i) / 100;
    const double expected = std::log1p(std::exp(double{x}));
    ASSERT_NEAR(numeric::softplus(x), expected, 5e-7 * expected) << x;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Conformance, ::testing::Range(0, 60));

TEST(ConformanceAtTheLimits, WidestHead) {
  Dice dice(1);
  check_against_reference({.layers = 1, .attention = {.query_heads = 2, .kv_heads = 1, .head_size = 512}},
                          {140}, dice);
}

TEST(ConformanceAtTheLimits, MoreQueriesInAGroupThanInATask) {
  Dice dice(2);
  check_against_reference(
      {.layers = 1, .attention = {.query_heads = 53, .kv_heads = 1, .head_size = 2}, .rotated_pairs = 1},
      {280}, dice);
}

TEST(ConformanceAtTheLimits, InputsWideEnoughToBeBlocked) {
  Dice dice(3);
  check_against_reference({.layers = 1, .width = 17, .mlp = {.width = 4099}}, {100, 60}, dice);
}

// Without the rule for tiny factors, these sums would be denormal, which only some processors flush.
TEST(ConformanceAtTheLimits, TinyInputsOfProductsInBf16) {
  for (const float size : {0x1p-49F, 0x1p-124F}) {
    const Toy toy{.layers = 0, .width = 33};
    Model model = testing::with_given_rows(toy);
    model.forward = [toy](const Scope& root) {
      root.builder().read_features();
      const Table tokens{root / "tokens", toy.vocab_size, toy.width};
      return logits(tokens, logit_rows(root, embed_tokens(tokens)));
    };
    const Plan plan = make_plan(model, {.dtype = DType::kBF16}, {.memory_bytes = 4 * kGiB});
    Dice dice(5);
    std::vector<float> inputs(2L * toy.width);
    std::ranges::generate(inputs, [&] { return dice.real(-size, size); });
    const auto bits_with = [&](const cpu::Kernels* kernels) {
      HostRanks ranks(plan, DummyWeights(0), kernels);
      ranks.encode(std::array{EncoderPass{{0}, {.encoder_rows = {2, 2, 2}, .inputs = inputs}}});
      const Step step{.rows = {{embedded_row(0)}}, .sequences = {{{0, 1}}}, .blocks = {0}, .logit_rows = {0}};
      testing::Bits bits;
      ranks.start(step);
      ranks.finish([&](RowsView logits, Range /*rows*/) { bits = bits_of(logits[0]); });
      return bits;
    };
    const testing::Bits expected = bits_with(nullptr);
    EXPECT_EQ(std::ranges::count(expected, 0U), size > 0x1p-50F ? 0 : toy.vocab_size);
    for (const cpu::Kernels* kernels : cpu::supported_kernels())
      EXPECT_EQ(bits_with(kernels), expected) << kernels->name;
  }
}

TEST(ConformanceAtTheLimits, MoreRowsThanAreRoundedAtOnce) {
  Dice dice(6);
  Toy toy{.max_length = 600, .layers = 1};
  const Sequences sequences = random_sequences(toy, {host::kMostRoundedRows + 9}, dice);
  EngineOptions options{.dtype = DType::kBF16, .max_num_batched_tokens = 600};
  const auto check = [&] {
    EXPECT_TRUE(Bench(toy, options, on_host(cpu::supported_kernels().front())).run(sequences, dice, true) ==
                Bench(toy, options, on_host(nullptr)).run(sequences, dice));
  };
  check();
  options.lora.enabled = true;
  toy.format = WeightFormat{.code = WeightFormat::Code::kInt4};
  check();
}

TEST(ConformanceAtTheLimits, DecodingFarIntoASequence) {
  Dice dice(4);
  Toy toy{.max_length = 1200, .layers = 1, .attention = {.query_heads = 2, .kv_heads = 1, .head_size = 8}};
  check_against_reference(toy, {1200, 500}, dice);
  toy.attention.sparse = {.block = 64, .local_blocks = 2, .stride = 8, .head_step = 1};
  check_against_reference(toy, {1200, 500}, dice);
}

TEST(Backend, AGivenEmbeddingActsAsItsToken) {
  const Toy toy;
  std::vector<std::byte> stored(sizeof(uint16_t) * toy.width);
  DummyWeights(7).read({"tokens.weight", {toy.vocab_size, toy.width}}, {40L * toy.width, toy.width},
                       stored.data());
  std::vector<float> embeddings(2L * toy.width);
  for (int i = 0; i < toy.width; ++i)
    embeddings[toy.width + i] = load_element(DType::kBF16, stored.data(), i);

  Dice dice(5);
  Bench bench(toy, {.tensor_parallel_size = 3}, on_host(cpu::supported_kernels().front()));
  bench.give(embeddings);
  EXPECT_EQ(bench.run({{3, embedded_row(1), 9}}, dice), bench.run({{3, 40, 9}}, dice));
}

TEST(SelfCheck, PassesSoundKernelsAndCatchesOneWrongBit) {
  const cpu::Kernels& sound = *cpu::supported_kernels().front();
  cpu::Kernels faulty = sound;
  faulty.norm = [](const NormOperands& operands, Range rows) {
    cpu::supported_kernels().front()->norm(operands, rows);
    float& first = operands.out[rows.begin][0];
    first = std::nextafter(first, INFINITY);
  };
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    EXPECT_TRUE(matches_reference(sound, {.weight_type = type, .cache_type = type}));
    EXPECT_FALSE(matches_reference(faulty, {.weight_type = type, .cache_type = type}));
  }
  faulty = sound;
  faulty.delta_rule = [](const DeltaRuleOperands& operands, int sequence, int key_head) {
    cpu::supported_kernels().front()->delta_rule(operands, sequence, key_head);
    *StateRows(operands, sequence).strip(operands.step->states[sequence].own().table, 0) += 1e-3F;
  };
  EXPECT_TRUE(matches_reference(sound, {.state_blocks = 1}));
  EXPECT_FALSE(matches_reference(faulty, {.state_blocks = 1}));
}

TEST(RowKernels, MatchTheReferenceAndIgnorePadding) {
  Dice dice(6);
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    for (int width = 1; width < 100; ++width) {
      std::vector<float> padded(round_up(width, kPanel), dice.one_of({NAN, INFINITY}));
      const std::span row(padded.data(), width);
      for (float& x : row) x = dice.between(0, 9) == 0 ? 5 : dice.real(-120, 5);
      const auto top = std::ranges::max_element(row);
      ASSERT_EQ(kernels->argmax(row), top - row.begin());

      std::vector<float> expected(row.begin(), row.end());
      const float shift = *top;
      const float sum = reference::exponentiate(expected, shift, 0.9F);
      ASSERT_EQ(kernels->exponentiate(row, shift, 0.9F, row.data()), sum);
      ASSERT_EQ(bits_of(row), bits_of(expected));
    }
  }
}

TEST(Reference, ExpIsWithinThreeUnitsInTheLastPlace) {
  for (int i = -87000; i <= 88000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    ASSERT_NEAR(numeric::exp(x) / std::exp(double{x}), 1, 3 * 0x1p-23) << x;
  }
  EXPECT_EQ(numeric::exp(0), 1);
  EXPECT_EQ(numeric::exp(-INFINITY), 0);
}

TEST(Reference, ActivationsFollowTheirDefinitions) {
  for (int i = -20000; i <= 20000; ++i) {
    const float input = static_cast<float>(i) / (i % 2 == 0 ? 100.0F : 4000.0F);
    const double x = input;
    const double tolerance = 4e-7 * std::max(1.0, std::abs(x));
    const double tanh_form = x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    ASSERT_NEAR(numeric::activate(Activation::kSilu, input), x / (1 + std::exp(-x)), tolerance);
    ASSERT_NEAR(numeric::activate(Activation::kGelu, input), x / 2 * (1 + std::erf(x / M_SQRT2)), tolerance);
    ASSERT_NEAR(numeric::activate(Activation::kQuickGelu, input), x / (1 + std::exp(-1.702 * x)), tolerance);
    ASSERT_NEAR(numeric::activate(Activation::kGeluTanh, input), tanh_form, tolerance);
  }
}

}  // namespace
}  // namespace tenon
