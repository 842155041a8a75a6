#include "plan/plan.h"

#include <gmock/gmock.h>

#include "backend/host/sizing.h"
#include "base/bytes.h"
#include "base/error.h"
#include "graph/description.h"
#include "plan/rank_layout.h"
#include "plan/speculation.h"
#include "support/dice.h"

namespace tenon {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr Host kLaptop{.memory_bytes = 16 * kGiB, .cores = 4};

Model llama_135m() {
  return read_model(Config::parse(R"({"model_type": "llama", "dtype": "bfloat16", "hidden_size": 576,
      "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
      "vocab_size": 49152, "max_position_embeddings": 8192, "tie_word_embeddings": true})"));
}

int64_t cache_tokens(const Plan& plan) { return int64_t{plan.blocks} * plan.bounds.block_size; }

std::string refusal(const EngineOptions& options, const Host& host = kLaptop) {
  try {
    make_plan(llama_135m(), options, host);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

// Replays the program on a map of the arena: each tensor must still own its bytes whenever it is used.
void check_nothing_is_overwritten(const Plan::Rank& rank) {
  const Program& program = rank.program;
  const RankLayout& layout = rank.layout;
  constexpr int kScratch = -2;
  std::vector<int> owners(layout.arena_bytes / host::kAlignment, kNone);
  const auto cells = [&](size_t offset, size_t bytes) {
    EXPECT_EQ(offset % host::kAlignment, 0);
    EXPECT_LE(offset + bytes, layout.arena_bytes);
    return std::span(owners).subspan(offset / host::kAlignment, bytes / host::kAlignment);
  };
  const auto cells_of = [&](TensorId id) {
    const auto [offset, stride, type] = layout.tensors[id];
    return cells(offset, sizeof(float) * stride * layout.bounds.rows(program.tensors[id].rows));
  };
  const auto is_intact = [&](TensorId id) {
    return std::ranges::count(cells_of(id), id) == std::ssize(cells_of(id));
  };

  std::vector<bool> written(program.tensors.size());
  for (const int first : {0, program.head_begin}) {  // the head runs again for the next chunk
    for (size_t index = first; index < program.ops.size(); ++index) {
      const Op& op = program.ops[index];
      std::ranges::fill(cells(layout.scratch[index], host::scratch_bytes(program, op, layout.bounds)),
                        kScratch);
      for (const TensorId id : describe(program, op).tensors) {
        if (!written[id]) std::ranges::fill(cells_of(id), id);
        written[id] = true;
      }
      for (const TensorId id : describe(program, op).tensors)
        ASSERT_TRUE(is_intact(id)) << "tensor " << id << " at op " << index;
    }
    if (program.logits != kNone) {
      const size_t bytes =
          layout.sampler_threads * host::sampler_bytes(program.tensors[program.logits].width);
      std::ranges::fill(cells(layout.sampler_offset, bytes), kScratch);
      ASSERT_TRUE(is_intact(program.logits));
    }
    for (size_t id = 0; id < written.size(); ++id) written[id] = program.tensors[id].rows == Rows::kTokens;
  }
}

TEST(Plan, LiveTensorsNeverOverlap) {
  for (int seed = 0; seed < 100; ++seed) {
    testing::Dice dice(seed);
    const EngineOptions options{.max_num_batched_tokens = dice.between(1, 100),
                                .tensor_parallel_size = dice.between(1, 4),
                                .pipeline_parallel_size = dice.between(1, 3),
                                .threads = dice.between(1, 8)};
    for (const Plan::Rank& rank :
         make_plan((seed % 2 == 0 ? dice.toy() : dice.toy_with_experts()).model(), options, kLaptop).ranks) {
      ASSERT_NO_FATAL_FAILURE(check_nothing_is_overwritten(rank)) << "seed " << seed;
    }
  }
}

TEST(Plan, ADraftTokenCostsTheExpertsThatItAdds) {
  const auto prices_with = [](int top_k) {
    const testing::Toy toy{.mlp = {.width = 400}, .routing = Routing{16, top_k}};
    return RowPrices(make_plan(toy.model(), {}, kLaptop));
  };
  // If every token uses every expert, the model is dense.
  EXPECT_NEAR(prices_with(16).at(1), RowPrices(make_plan(llama_135m(), {}, kLaptop)).at(1), 1e-6);
  EXPECT_GT(prices_with(2).at(1), 3 * prices_with(16).at(1));
}

TEST(Plan, HoldsEachWeightOnceAndReusesTheArena) {
  const RankLayout layout = make_plan(llama_135m(), {}, kLaptop).ranks.front().layout;
  constexpr size_t kNorms = size_t{61} * 576;  // kept in fp32
  EXPECT_EQ(layout.weights_bytes, 2 * (134'515'008 + kNorms));
  EXPECT_EQ(layout.block_bytes, 16 * 23'040);
  EXPECT_LT(layout.arena_bytes, 16 * kMiB);
}

TEST(Plan, LeftoverHeadsRotateSoThatTheCacheIsEven) {
  const testing::Toy toy{.layers = 4, .attention = {.query_heads = 20, .kv_heads = 10, .head_size = 16}};
  const Plan plan = make_plan(toy.model(), {.tensor_parallel_size = 4}, kLaptop);
  std::vector<std::vector<int>> heads(2);
  for (const Plan::Rank& rank : plan.ranks) {
    for (const int layer : {0, 1}) heads[layer].push_back(rank.program.caches[layer].heads);
    EXPECT_EQ(rank.layout.cache_bytes, plan.ranks.front().layout.cache_bytes);
  }
  EXPECT_EQ(heads, (std::vector<std::vector<int>>{{3, 3, 2, 2}, {2, 2, 3, 3}}));
}

TEST(Plan, StagesShareTheLayersAndEachEndHoldsATiedTable) {
  const Plan plan = make_plan(llama_135m(), {.pipeline_parallel_size = 4}, kLaptop);
  std::vector<size_t> layers;
  size_t weights = 0;
  for (const Plan::Rank& rank : plan.ranks) {
    layers.push_back(rank.program.caches.size());
    weights += rank.layout.weights_bytes;
  }
  EXPECT_EQ(layers, (std::vector<size_t>{7, 8, 8, 7}));
  constexpr size_t kTableBytes = size_t{49152} * 576 * 2;
  EXPECT_EQ(weights, make_plan(llama_135m(), {}, kLaptop).ranks.front().layout.weights_bytes + kTableBytes);
  EXPECT_EQ(plan.report.traffic.bytes, 3 * 576 * sizeof(float));
}

TEST(Plan, TrafficIsFourGathersALayerAndTheEnds) {
  constexpr int kLayer = 3 * 576 + 1536;
  EXPECT_EQ(make_plan(llama_135m(), {.tensor_parallel_size = 3}, kLaptop).report.traffic.bytes,
            sizeof(float) * (2 * (576 + 30 * kLayer) + 49152 * 2 / 3));
}

TEST(Plan, TheDefaultCacheIsModestButHoldsAFullSequence) {
  const auto cache_bytes = [](const Host& host) {
    return make_plan(llama_135m(), {}, host).ranks.front().layout.cache_bytes;
  };
  EXPECT_THAT(cache_bytes({512 * kGiB}), AllOf(::testing::Le(4 * kGiB), ::testing::Gt(4 * kGiB - kMiB)));
  EXPECT_THAT(cache_bytes({4 * kGiB}), AllOf(::testing::Lt(kGiB), ::testing::Gt(800 * kMiB)));
  EXPECT_EQ(cache_bytes({4 * kGiB, 1, 2 * kGiB}), cache_bytes({4 * kGiB}));
  EXPECT_LT(cache_bytes({64 * kGiB, 1, 2 * kGiB}), 2 * kGiB - 700 * kMiB);
  EXPECT_EQ(cache_tokens(make_plan(llama_135m(), {}, {kGiB})), 8192);
  EXPECT_EQ(cache_tokens(make_plan(llama_135m(), {.max_num_seqs = 2}, kLaptop)), 2 * 8192);
}

TEST(Plan, AdviceIsTheLongestLengthThatFits) {
  const Host small{896 * kMiB};
  const PlanReport longest =
      make_plan(llama_135m(), {.max_model_len = EngineOptions::kLongestThatFits}, small).report;
  const int length = longest.max_model_len;
  EXPECT_LE(longest.ranks.front().total_bytes + longest.host_bytes, small.memory_bytes);
  EXPECT_THAT(refusal({}, small), AllOf(HasSubstr("--max-model-len 8192 needs 180.00 MiB of KV cache"),
                                        HasSubstr(fmt::format("It fits with: --max-model-len {}", length))));
  EXPECT_EQ(refusal({.max_model_len = length}, small), "accepted");
  EXPECT_NE(refusal({.max_model_len = length + 1}, small), "accepted");
}

// Its images have 577 hidden rows.
Model llava_7b() {
  return read_model(Config::parse(R"({"model_type": "llava", "dtype": "float16", "image_token_index": 7,
      "text_config": {"max_position_embeddings": 4096}, "vision_config": {"hidden_size": 1024,
      "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16, "image_size": 336,
      "patch_size": 14}})"));
}

TEST(Plan, OnGpusAPassTakesThePiecesThatTheTokenBudgetAndTheSlotsAllow) {
  const auto pieces = [](EngineOptions options, Device device = Device::kCuda) {
    options.device = device;
    options.device_memory = {40 * kGiB};
    return make_plan(llava_7b(), options, {256 * kGiB}).report.media->pieces_per_pass;
  };
  EXPECT_EQ(pieces({}), 2048 / 577);
  EXPECT_EQ(pieces({.max_num_batched_tokens = 100}), 1);
  EXPECT_EQ(pieces({.mm_encoder_cache_pieces = 2}), 2);
  EXPECT_EQ(pieces({.tensor_parallel_size = 2,
                    .mm_encoder_tp_mode = EncoderMode::kData,
                    .mm_encoder_cache_pieces = 4}),
            2);
  EXPECT_EQ(pieces({.mm_encoder_devices = {{Device::kCpu}}}), 1);
  EXPECT_EQ(pieces({.max_num_batched_tokens = 2048}, Device::kCpu), 1);
}

TEST(Plan, APassTakesOnePieceIfMoreWouldNotFit) {
  EngineOptions options{.device = Device::kCuda,
                        .device_memory = {40 * kGiB, 40 * kGiB},
                        .gpu_memory_utilization = 1,
                        .mm_encoder_devices = {{Device::kCuda, 1}}};
  const PlanReport roomy = make_plan(llava_7b(), options, kLaptop).report;
  ASSERT_GT(roomy.media->pieces_per_pass, 1);
  EXPECT_EQ(make_plan(llava_7b(), options, {16 * kGiB, 4, roomy.host_bytes - 1}).bounds.encoder_batch, 1);
  options.device_memory.back() = roomy.ranks.back().total_bytes - 1;
  EXPECT_EQ(make_plan(llava_7b(), options, kLaptop).bounds.encoder_batch, 1);
}

TEST(Plan, LargeCardsWithFp8GetALargerTokenBudget) {
  const auto budget = [](const EngineOptions& options) {
    return try_plan(llama_135m(), options, kLaptop).bounds.tokens;
  };
  constexpr Device kCuda = Device::kCuda;
  EXPECT_EQ(budget({.device = kCuda, .device_memory = {70 * kGiB}}), 8192);
  EXPECT_EQ(budget({.device = kCuda, .device_memory = {70 * kGiB - 1}}), 2048);
  EXPECT_EQ(budget({.device = kCuda, .gpus_have_fp8 = false, .device_memory = {80 * kGiB}}), 2048);
  EXPECT_EQ(budget({.device = kCuda, .device_memory = {80 * kGiB, 40 * kGiB}, .tensor_parallel_size = 2}),
            2048);
  EXPECT_EQ(budget({.device = kCuda, .device_memory = {80 * kGiB}, .max_num_batched_tokens = 512}), 512);
  EXPECT_EQ(budget({.max_model_len = 300,
                    .device = kCuda,
                    .device_memory = {80 * kGiB},
                    .enable_chunked_prefill = false}),
            300);
  EXPECT_EQ(budget({.device = Device::kRocm, .device_memory = {190 * kGiB}}), 2048);
  EXPECT_EQ(budget({.device_memory = {80 * kGiB}}), 256);
}

TEST(Plan, TheLargerTokenBudgetCostsNoLengthAndChangesNoAdvice) {
  EngineOptions options{.device = Device::kCuda,
                        .device_memory = {80 * kGiB},
                        .gpu_memory_utilization = 0.185,
                        .limit_mm_per_prompt = {{"image", 0}}};
  const auto plan_both_ways = [&] {
    EngineOptions stated = options;
    stated.max_num_batched_tokens = 2048;
    const PlanReport expected = try_plan(llava_7b(), stated, kLaptop).report;
    PlanReport report = try_plan(llava_7b(), options, kLaptop).report;
    EXPECT_EQ(report.max_num_batched_tokens, 2048);
    EXPECT_EQ(report.max_model_len, expected.max_model_len);
    EXPECT_EQ(refusal_of(report), refusal_of(expected));
    return report;
  };
  EXPECT_FALSE(plan_both_ways().fits);
  options.max_model_len = EngineOptions::kLongestThatFits;
  const PlanReport longest = plan_both_ways();
  EXPECT_TRUE(longest.fits);
  options.max_model_len = longest.max_model_len / 2;
  EXPECT_EQ(make_plan(llava_7b(), options, kLaptop).bounds.tokens, 8192);
}

TEST(Plan, RefusalsNameTheFlag) {
  EXPECT_THAT(refusal({}, {100 * kMiB}), HasSubstr("weights and activations need"));
  EXPECT_THAT(refusal({.max_model_len = 8193}), HasSubstr("only 8192 positions"));
  EXPECT_THAT(refusal({.max_model_len = 0}), HasSubstr("--max-model-len"));
  EXPECT_THAT(refusal({.gpu_memory_utilization = 1.5}), HasSubstr("--gpu-memory-utilization"));
  EXPECT_THAT(refusal({.kv_cache_memory_bytes = 64 * kGiB}), HasSubstr("--kv-cache-memory-bytes"));
  EXPECT_THAT(refusal({.num_gpu_blocks_override = 256}), HasSubstr("It fits with: --max-model-len 4096"));
  EXPECT_THAT(refusal({.block_size = 24}), HasSubstr("multiple of 16"));
  EXPECT_THAT(refusal({.max_num_batched_tokens = 64, .enable_chunked_prefill = false}),
              HasSubstr("--max-num-batched-tokens 64"));
  EXPECT_THAT(refusal({.threads = 0}), HasSubstr("--threads"));
  EXPECT_THAT(refusal({.device_memory = {kGiB, kGiB}}), HasSubstr("2 sizes for 1 rank;"));
  EXPECT_THAT(refusal({.device_memory = {64 * kGiB}}, {kGiB, 1, kGiB}),
              HasSubstr("this machine has 1.00 GiB"));
}

}  // namespace
}  // namespace tenon
