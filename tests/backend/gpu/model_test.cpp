// Whole random models: close to the reference back end, and the same bits however the work is cut or placed.

#include "backend/gpu/tables.h"
#include "codes.h"
#include "ranks/open_ranks.h"
#include "support/formats.h"
#include "support/scene.h"

namespace tenon::gpu::test {
namespace {

using testing::Bench;
using testing::Bits;
using testing::Logits;
using testing::on_host;
using testing::Scene;
using testing::Sequences;
using testing::Toy;

std::unique_ptr<Ranks> open_on_gpus(const Plan& plan, const EngineOptions& options,
                                    const WeightSource& weights) {
  return open_ranks(plan, options, weights, *cpu::supported_kernels().front());
}

// In a layer, what is rounded to 16 bits one after another: two norms, queries and keys twice, attention's
// weights and its output, the MLP's middle, and the residual stream twice.
constexpr int kRoundingsInALayer = 10;

// How far logits are from those expected, relative to their size and in units of a type's rounding.
struct Distance {
  double overall = 0;
  double worst_row = 0;
};

Distance distance(const Bits& found, const Bits& expected, int vocab_size, DType type) {
  if (found.size() != expected.size()) return {INFINITY, INFINITY};
  const size_t rows = expected.size() / vocab_size;
  double signal = 0;
  std::vector<double> noise(rows);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double logit = std::bit_cast<float>(expected[i]);
    signal += logit * logit / static_cast<double>(rows);
    noise[i / vocab_size] += std::pow(std::bit_cast<float>(found[i]) - logit, 2);
  }
  const auto in_units = [&](double squares) { return std::sqrt(squares / signal) / unit_of(type); };
  return {in_units(std::reduce(noise.begin(), noise.end()) / static_cast<double>(rows)),
          in_units(std::ranges::max(noise))};
}

// Each rounding adds noise of less than a unit, relative to what passes through it. Independent noise adds in
// quadrature, which bounds all the logits together; in the worst row it may all point one way.
//
// Some random models magnify noise. `sensitivity` is how far the reference itself moves when only its keys
// and values are rounded, and where that exceeds what those roundings allow, the bound grows in proportion.
::testing::AssertionResult is_close(Distance found, int layers, Distance sensitivity = {}) {
  const int roundings = kRoundingsInALayer * layers + 2;
  const Distance bound{std::sqrt(roundings) * std::max(1.0, sensitivity.overall / std::sqrt(2 * layers)),
                       roundings * std::max(1.0, sensitivity.worst_row / (2 * layers))};
  return ::testing::AssertionResult(found.overall <= bound.overall && found.worst_row <= bound.worst_row)
         << fmt::format(
                "the logits are off by {:.2f} units of {:.2f} allowed, and the worst row by {:.2f} of {:.2f}",
                found.overall, bound.overall, found.worst_row, bound.worst_row);
}

// FP8 inputs are rounded four times in a layer, and once for the head. Logits that are much closer than that
// allows have not been rounded so.
::testing::AssertionResult is_close_in_fp8(Distance found, int layers) {
  const double bound = std::sqrt(4 * layers + 1);
  return ::testing::AssertionResult(found.overall <= bound && found.overall > bound / 8)
         << fmt::format("the logits are off by {:.2f} units of FP8, of {:.2f} allowed", found.overall, bound);
}

// For the reference. Dummy weights fit bf16, and in that type it would round its products' inputs too.
DType exact_type(DType type) { return type == DType::kBF16 ? DType::kF32 : type; }

Bits joined(const Logits& logits) {
  Bits all;
  for (const auto& [where, bits] : logits) all.insert(all.end(), bits.begin(), bits.end());
  return all;
}

// A toy model and some sequences, with the logits that one rank gives for them.
class Text {
 public:
  Text(const Toy& toy, const std::vector<int>& lengths, DType type, Dice& dice,
       std::optional<DType> cache_type = {}, bool fp8_inputs = false, LoraOptions lora = {})
      : toy_(toy),
        lora_(lora),
        type_(type),
        fp8_inputs_(fp8_inputs),
        cache_type_(cache_type.value_or(type)),
        dice_(dice),
        sequences_(random_sequences(toy, lengths, dice)) {
    expected_ = run(on_gpus({.enforce_eager = true, .max_num_batched_tokens = 256}), false, true);
    // In 16 bits a near tie between experts may fall the other way, unless every token takes them all.
    if (toy.routing && toy.routing->top_k < toy.routing->experts) return;
    EXPECT_TRUE(is_close_to(toy));
  }

  ::testing::AssertionResult is_close_to(const Toy& toy) const {
    // With codes the host would round the inputs too, so the reference gets their values instead.
    Toy plain = toy;
    plain.format.reset();
    const auto open = [&](const Plan& plan, const EngineOptions& options, const WeightSource& weights) {
      const auto format_of = [&](const StoredTensor& tensor, int inputs) {
        const bool quantized = toy.format && !tensor.name.starts_with("positions") &&
                               tensor.name.find("router") == std::string::npos;
        return quantized ? toy.model().stored_format(tensor, inputs) : WeightFormat{};
      };
      return on_host(nullptr)(plan, options, DecodedWeights(weights, format_of));
    };
    const auto reference = [&](DType cache_type) {
      const EngineOptions options{
          .dtype = exact_type(type_), .kv_cache_dtype = cache_type, .max_num_seqs = 3, .lora = lora_};
      return joined(Bench(plain, options, open).run(sequences_, dice_));
    };
    const Bits rounded = reference(cache_type_);
    if (fp8_inputs_)
      return is_close_in_fp8(distance(joined(expected_), rounded, toy.vocab_size, DType::kFp8), toy.layers);
    return is_close(distance(joined(expected_), rounded, toy.vocab_size, type_), toy.layers,
                    distance(reference(DType::kF32), rounded, toy.vocab_size, type_));
  }

  void expect_same_bits(const EngineOptions& options, bool whole = false) const {
    EXPECT_TRUE(run(options, true, whole) == expected_) << placement_of(options);
  }

  // Only the third sequence has no adapter.
  void expect_adapters_to_change_only_their_own() const {
    Text plain = *this;
    plain.lora_ = {};
    for (const auto& [where, bits] : plain.run(on_gpus({.enforce_eager = true}), false, true))
      EXPECT_EQ(bits == expected_.at(where), where.first == 2);
  }

 private:
  Logits run(EngineOptions options, bool poisoned, bool whole) const {
    options.dtype = type_;
    if (!options.lora.enabled) options.lora = lora_;
    options.gpus_have_fp8 = fp8_inputs_;
    options.kv_cache_dtype = cache_type_;
    options.max_num_seqs = 3;
    if (toy_.delta_rule) options.speculation = {SpeculationOptions::Method::kNgram, 4};
    const int state_blocks =
        make_plan(toy_.model(), options, {.memory_bytes = 4 * kGiB}).bounds.least_state_blocks();
    options.num_gpu_blocks_override =
        static_cast<int>(sequences_.size()) * (ceil_div(toy_.max_length, options.block_size) + state_blocks);
    Bench bench(toy_, options, open_on_gpus);
    if (poisoned) bench.poison();
    return bench.run(sequences_, dice_, whole);
  }

  Toy toy_;
  LoraOptions lora_;
  DType type_;
  bool fp8_inputs_;
  DType cache_type_;
  Dice& dice_;
  Sequences sequences_;
  Logits expected_;
};

// A norm over a few numbers can magnify a rounding without bound.
constexpr int kLeastNormWidth = 15;

// Nor are a few logits a measure of a row.
Toy well_conditioned(Toy toy) {
  toy.width += kLeastNormWidth;
  toy.vocab_size += 16;
  if (toy.attention.head_size < kLeastNormWidth) toy.attention.head_norm_epsilon = {};
  toy.max_length = effort() > 1 ? 700 : 280;
  return toy;
}

TEST(Models, RandomText) {
  for_random_cases(10, [](Card& card, Dice& dice) {
    const Toy toy = well_conditioned(dice.toy());
    const Text text(toy, {dice.between(132, toy.max_length), dice.between(1, 20)}, card.dtype(), dice);
    text.expect_same_bits(on_gpus({.enforce_eager = dice.between(0, 3) == 0,
                                   .block_size = dice.one_of({16, 48, 256}),
                                   .max_num_batched_tokens = dice.one_of({64, 256}),
                                   .tensor_parallel_size = dice.between(1, 4),
                                   .pipeline_parallel_size = dice.one_of({1, 1, 2, 3})},
                                  dice.one_of({1, 2, 4})));
  });
}

TEST(Models, RecurrentText) {
  for_random_cases(3, [](Card& card, Dice& dice) {
    Toy toy = well_conditioned(dice.recurrent_toy(kLeastNormWidth));
    toy.layers = 1;
    toy.max_length = 48;
    const Text text(toy, {dice.between(36, 48), dice.between(1, 9)}, card.dtype(), dice);
    text.expect_same_bits(on_gpus({.enforce_eager = dice.between(0, 3) == 0,
                                   .max_num_batched_tokens = dice.one_of({16, 64}),
                                   .tensor_parallel_size = dice.between(1, 4),
                                   .pipeline_parallel_size = dice.between(1, 2)}));
  });
}

TEST(Models, QuantizedText) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    Toy toy = well_conditioned(dice.toy());
    toy.layers = 1;
    toy.format = testing::random_format(dice);
    // DecodedWeights takes whole channels.
    toy.attention.qkv_style = toy.attention.output_style = toy.mlp.style = {.bias = dice.coin()};
    const Text text(toy, {dice.between(132, 160), dice.between(1, 20)}, card.dtype(), dice,
                    dice.one_of({DType::kInt8, DType::kFp8, card.dtype()}));
    text.expect_same_bits(on_gpus({.block_size = dice.one_of({16, 48}),
                                   .max_num_batched_tokens = 64,
                                   .tensor_parallel_size = dice.between(2, 4),
                                   .pipeline_parallel_size = dice.between(1, 2)}));
  });
}

TEST(Models, ExpertsInEveryFormatAreCloseToTheReference) {
  const std::array<std::optional<WeightFormat>, 5> formats{
      std::nullopt, kMxFp4Format, kNvFp4Format, WeightFormat{.code = Code::kInt4, .reordered = true},
      WeightFormat{Code::kFp8}};
  size_t next = 0;
  for_random_cases(formats.size(), [&](Card& card, Dice& dice) {
    Toy toy = well_conditioned(dice.toy_with_experts());
    const int experts = dice.between(2, 4);
    toy.routing = {experts, experts, dice.one_of({Routing::Score::kSoftmax, Routing::Score::kSigmoid}),
                   dice.coin()};
    toy.attention.norms_values &= toy.attention.head_norm_epsilon.has_value();
    toy.format = formats[next++ % formats.size()];
    // DecodedWeights takes whole channels.
    if (toy.format)
      toy.attention.qkv_style = toy.attention.output_style = toy.mlp.style = {.bias = dice.coin()};
    const Text text(toy, {dice.between(20, 40), 3}, card.dtype(), dice);
    text.expect_same_bits(
        on_gpus({.max_num_batched_tokens = 16, .tensor_parallel_size = dice.between(2, 3)}));
  });
}

TEST(Models, ExpertsKeepTheirBitsOverBatchesRanksAndGraphs) {
  for_random_cases(5, [](Card& card, Dice& dice) {
    Toy toy = dice.toy_with_experts();
    toy.max_length = 144;
    const Text text(toy, {dice.between(130, 144), dice.between(1, 20)}, card.dtype(), dice);
    text.expect_same_bits(on_gpus({.enforce_eager = dice.between(0, 3) == 0,
                                   .max_num_batched_tokens = dice.one_of({40, 256}),
                                   .tensor_parallel_size = dice.one_of({1, 2, 3, 5}),
                                   .pipeline_parallel_size = dice.between(1, 2)},
                                  dice.one_of({1, 4})));
  });
}

// Steps of 513 rows are gathered in parts, each with its own rows of the scratch.
TEST(Models, Fp8InputsKeepTheirBitsOnAnyRanksAndKernels) {
  if (!runtime().facts(0).has_fp8) GTEST_SKIP() << "the card has no FP8 tensor cores";
  for_random_cases(1, [](Card& card, Dice& dice) {
    Toy toy = well_conditioned({.layers = 1});
    toy.format = WeightFormat{Code::kFp8, kPairDepth, DType::kF32};
    const Text text(toy, {176, 170, 171}, card.dtype(), dice, {}, true);
    text.expect_same_bits(on_gpus({.max_num_batched_tokens = 600, .tensor_parallel_size = 3}), true);
    text.expect_same_bits(on_gpus({.kernel_tuning_seconds = 600, .max_num_batched_tokens = 40}));
  });
}

TEST(Models, Adapters) {
  int index = 0;
  for_random_cases(4, [&](Card& card, Dice& dice) {
    Toy toy = well_conditioned(index == 2 ? dice.recurrent_toy(kLeastNormWidth) : dice.toy());
    toy.layers = 1;
    toy.max_length = 32;
    if (index++ % 2 == 1) {
      toy.format = testing::random_format(dice);
      toy.attention.qkv_style = toy.attention.output_style = toy.mlp.style = {.bias = dice.coin()};
    }
    const Text text(toy, {dice.between(9, 20), dice.between(1, 12), 5}, card.dtype(), dice, {}, false,
                    {true, 2});
    text.expect_adapters_to_change_only_their_own();
    text.expect_same_bits(on_gpus({.max_num_batched_tokens = dice.one_of({3, 16}),
                                   .lora = {true, 3, 40},
                                   .tensor_parallel_size = dice.between(1, 3),
                                   .pipeline_parallel_size = dice.between(1, 2)}));
  });
}

TEST(Models, AdaptersWithFp8InputsKeepTheirBitsOnAnyKernels) {
  if (!runtime().facts(0).has_fp8) GTEST_SKIP() << "the card has no FP8 tensor cores";
  for_random_cases(1, [](Card& card, Dice& dice) {
    Toy toy = well_conditioned({.layers = 1});
    toy.format = WeightFormat{Code::kFp8, kPairDepth, DType::kF32};
    const Text text(toy, {100, 20, 30}, card.dtype(), dice, {}, true, {true, 2});
    text.expect_adapters_to_change_only_their_own();
    text.expect_same_bits(on_gpus({.kernel_tuning_seconds = 600, .max_num_batched_tokens = 160}), true);
  });
}

TEST(Models, ARowThatSeesAnothersKeyIsNotLone) {
  Step step{.rows = {{.position = 15}, {.position = 16, .sequence = 1}},
            .sequences = {{{0, 1}, {{0}}}, {{1, 2}, {{1}}}},
            .blocks = {7, 8, 9}};
  EXPECT_TRUE(has_lone_rows(step, {.block_size = 16}));
  step.blocks[1] = 7;
  EXPECT_FALSE(has_lone_rows(step, {.block_size = 16}));
}

TEST(Models, TheBoundCatchesAWrongMaskOrHead) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    Toy toy{.max_length = 48};
    toy.attention.window = 9;
    toy.attention.fused_qkv = "qkv";
    const Text text(toy, {40}, card.dtype(), dice);
    Toy wrong = toy;
    ++wrong.attention.window;
    EXPECT_FALSE(text.is_close_to(wrong));
    wrong = toy;
    wrong.attention.fused_by_group = true;
    EXPECT_FALSE(text.is_close_to(wrong));
  });
}

TEST(Models, EveryPlacementDecodesToTheSameBits) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    const Text text({.max_length = 32, .attention = {.query_heads = 6, .kv_heads = 3, .head_size = 8}},
                    {20, 12, 5}, card.dtype(), dice);
    for (const bool eager : {false, true}) {
      for (const auto& [ranks, stages, cards] :
           {std::tuple{1, 1, 1}, {3, 1, 3}, {2, 1, 1}, {2, 2, 4}, {1, 3, 2}, {9, 1, 4}}) {
        text.expect_same_bits(on_gpus({.enforce_eager = eager,
                                       .max_num_batched_tokens = 3,
                                       .tensor_parallel_size = ranks,
                                       .pipeline_parallel_size = stages},
                                      cards));
      }
    }
  });
}

// Prefill gives a task one query head, and decoding all of a KV head's.
TEST(Models, MixedGraphsKeepTheBitsOfBlocksparseAttention) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    Toy toy{.max_length = 80, .layers = 1, .attention = {.query_heads = 4, .kv_heads = 1, .head_size = 16}};
    toy.attention.sparse = {.block = 16, .local_blocks = 1, .stride = 2, .head_step = 1};
    const Text text(toy, {80, 30, 9}, card.dtype(), dice);
    for (const bool whole : {false, true})
      text.expect_same_bits(on_gpus({.max_num_batched_tokens = 70}), whole);
  });
}

// From 512 rows on, a product is gathered in parts while the next part is computed.
TEST(Models, LargeStepsAndStagedGathersKeepTheBits) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    Toy toy{.max_length = 176, .layers = 1};
    const Text text(toy, {176, 170, 171}, card.dtype(), dice);
    for (const char* peer_access : {"0", "1"}) {
      // Real cards have it or not.
      const Variable setting("TENON_EMULATED_PEER_ACCESS", peer_access);
      text.expect_same_bits(on_gpus({.max_num_batched_tokens = 600, .tensor_parallel_size = 3}), true);
    }
    // Each part's inputs are reordered in the same scratch.
    toy.format = WeightFormat{.code = Code::kInt4, .reordered = true};
    Text(toy, {176, 170, 171}, card.dtype(), dice)
        .expect_same_bits(on_gpus({.max_num_batched_tokens = 600, .tensor_parallel_size = 3}), true);
  });
}

class Encoders : public ::testing::TestWithParam<MediaFamily> {};

TEST_P(Encoders, AreCloseToTheReferenceAndTheSameWhereverTheyAre) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    const Model model =
        read_model(Config::parse(testing::media_config(GetParam(), dice, false, kLeastNormWidth)));
    const Scene scene(*model.encoder, dice);
    const DType type = card.dtype();
    const Bits reference = scene.play(model, {.dtype = exact_type(type), .kv_cache_dtype = type},
                                      on_host(nullptr), Scene::kRows);
    // The decoder has three layers, and the encoder at most as many.
    const auto near_reference = [&](const Bits& bits) {
      return is_close(distance(bits, reference, model.vocab_size, type), 6);
    };
    const auto play = [&](EngineOptions options, int cards, int chunk) {
      options.dtype = type;
      options.max_num_seqs = 2;
      options.max_num_batched_tokens = Scene::kRows;
      return scene.play(model, on_gpus(options, cards), open_on_gpus, chunk);
    };
    const Bits expected = play({}, 1, Scene::kRows);
    EXPECT_TRUE(near_reference(expected));
    EXPECT_TRUE(play({.tensor_parallel_size = 3}, 3, 13) == expected) << "split";
    EXPECT_TRUE(play({.tensor_parallel_size = 2,
                      .pipeline_parallel_size = dice.between(1, 2),
                      .mm_encoder_tp_mode = EncoderMode::kData},
                     dice.between(1, 4), Scene::kRows) == expected)
        << "replicated";
    EXPECT_TRUE(near_reference(play({.mm_encoder_devices = {{Device::kCpu}}}, 1, Scene::kRows)))
        << "on the CPU";
    EngineOptions apart{.mm_encoder_tp_mode = dice.one_of({EncoderMode::kWeights, EncoderMode::kData})};
    for (const int gpu : {1, 2})
      apart.mm_encoder_devices.push_back({Device::kCuda, gpu % runtime().device_count()});
    EXPECT_TRUE(play(apart, 1, 1) == expected) << "on ranks of its own";
  });
}

TEST_P(Encoders, GiveEachPieceOfAPassTheBitsThatItHasAlone) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    const Model model = read_model(Config::parse(testing::media_config(GetParam(), dice)));
    const Scene scene(*model.encoder, dice);
    const auto play = [&](EngineOptions options, int pieces) {
      options.dtype = card.dtype();
      options.enforce_eager = true;
      options.max_num_batched_tokens = pieces * scene.hidden_rows();
      const auto open = [&](const Plan& plan, const EngineOptions& settled, const WeightSource& weights) {
        EXPECT_EQ(plan.bounds.encoder_batch, pieces);
        return open_on_gpus(plan, settled, weights);
      };
      return scene.play(model, on_gpus(options, 2), open, scene.hidden_rows());
    };
    const Bits alone = play({}, 1);
    EXPECT_TRUE(play({.tensor_parallel_size = 2}, 3) == alone) << "split";
    EXPECT_TRUE(play({.pipeline_parallel_size = 2,
                      .mm_encoder_devices = {{Device::kCuda, 2 % runtime().device_count()}}},
                     3) == alone)
        << "on a rank of its own";
    for (const char* peer_access : {"0", "1"}) {
      const Variable setting("TENON_EMULATED_PEER_ACCESS", peer_access);
      EXPECT_TRUE(play({.tensor_parallel_size = 2, .mm_encoder_tp_mode = EncoderMode::kData}, 2) == alone)
          << "replicated, with peer access " << peer_access;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Families, Encoders, ::testing::ValuesIn(testing::kFamilies));

}  // namespace
}  // namespace tenon::gpu::test
