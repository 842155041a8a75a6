#include "ranks/self_check.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/adapter_slots.h"
#include "backend/host/sizing.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"

#include "checkpoint/dummy_weights.h"
#include "nn/attention.h"
#include "nn/delta_rule.h"
#include "nn/embedding.h"
#include "nn/experts.h"
#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "ranks/host_ranks.h"

namespace tenon {
namespace {

constexpr int kVocabulary = 21;
constexpr int kWidth = 20;
// Steps of every tile height, one that crosses into a second attention segment, and a token whose segments
// are spread over threads.
constexpr std::array kStepRows{1, 2, 3, 4, 5, 6, 110, 1};
constexpr int kLength = std::accumulate(kStepRows.begin(), kStepRows.end(), 0);
constexpr int kBlocks = ceil_div(kLength, kPanel);
constexpr int kMostStateBlocks = 16;

Tensor tiny_forward(const Scope& root, bool is_recurrent) {
  const Table tokens{root / "tokens", kVocabulary, kWidth};
  const Tensor angles = rope_angles(root, {.rope = {{1, 0.1F, 0.01F}}});
  const AttentionConfig dense{.query_heads = 1, .kv_heads = 1, .head_size = 6, .head_norm_epsilon = 1e-5F};
  const AttentionConfig sparse{
      .query_heads = 2, .kv_heads = 1, .head_size = 72, .sparse = {8, 1, 4, 1}, .soft_cap = 2, .sinks = true};
  // The planner may try it in stages.
  const Tensor out =
      through_layers(root, 1, embed_tokens(tokens), [&](const Scope& /*layer*/, int /*index*/, Tensor x) {
        x = x + self_attention(root / "dense", rms_norm(root / "first", x, 1e-5F), dense, angles);
        x = x + gated_mlp(root / "silu", layer_norm(root / "second", x, 1e-5F), {.width = kWidth});
        if (is_recurrent) {
          // The values are wide enough for every width of kernel.
          const DeltaRuleConfig rule{.key_heads = 1,
                                     .value_heads = 1,
                                     .key_size = 20,
                                     .value_size = 72,
                                     .taps = 4,
                                     .norm_epsilon = 1e-5F};
          x = x + gated_delta_net(root / "recurrent", x, rule);
        }
        x = x + self_attention(root / "sparse", x, sparse, angles);
        x = x +
            gated_mlp(root / "gegelu", x, {.width = kWidth, .activation = Activation::kGegelu, .limit = 1});
        // The router reads a table that is never quantized, so that no rounding brings two experts to a tie.
        const Tensor topics = embed_tokens({root / "topics", kVocabulary, kWidth});
        const Routed routed = route(root / "router", topics, {.routing = {.experts = 3, .top_k = 2}});
        x = x + routed_mlps(root / "experts", x, routed, {.width = kPanel, .style = {.bias = true}});
        return x + plain_mlp(root / "up", root / "down", x, kWidth, Activation::kGeluTanh, {.bias = true});
      });
  return logits(tokens, logit_rows(root, out));
}

std::vector<uint32_t> logit_bits(const Plan& plan, const cpu::Kernels* kernels) {
  HostRanks ranks(plan, DummyWeights(0), kernels);
  std::vector<uint32_t> bits;
  run_tiny_model(
      ranks,
      [&](std::span<const float> logits) {
        for (const float logit : logits) bits.push_back(std::bit_cast<uint32_t>(logit));
        bits.push_back(static_cast<uint32_t>(kernels != nullptr
                                                 ? kernels->argmax(logits)
                                                 : std::ranges::max_element(logits) - logits.begin()));
      },
      &plan);
  return bits;
}

}  // namespace

std::vector<WeightFormat> kinds_of_format(const Plan& plan) {
  std::vector<WeightFormat> formats;
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Weight& weight : rank.program.weights) {
      WeightFormat format = weight.format;
      format.group = std::min(format.group, 2 * kQuantBlock);
      if (weight.kind == Weight::Kind::kMatrix && std::ranges::count(formats, format) == 0)
        formats.push_back(format);
    }
  }
  return formats;
}

Plan plan_tiny_model(EngineOptions options, const WeightFormat& format, bool is_recurrent) {
  options.num_gpu_blocks_override = kBlocks;
  options.max_num_seqs = 1;
  options.max_num_batched_tokens = kLength;
  options.threads = 2;
  Model model{kVocabulary, kLength, [=](const Scope& root) { return tiny_forward(root, is_recurrent); }};
  model.stored_format = [format](const StoredTensor& tensor, int /*inputs*/) {
    if (tensor.name.starts_with("topics")) return WeightFormat{};
    const bool suits_a_table = !format.reordered && format.code != WeightFormat::Code::kNvFp4;
    return suits_a_table || !tensor.name.starts_with("tokens") ? format : WeightFormat{};
  };
  Plan plan = make_plan(model, options, {.memory_bytes = kGiB});
  TENON_ASSERT(plan.bounds.state_blocks <= kMostStateBlocks);
  return plan;
}

// A state, if the model has one, logs each step's last row, and the next step replays it.
Step tiny_step(Range positions) {
  const int replayed = positions.begin > 0 ? 1 : 0;
  Step step{.sequences = {{.rows = {0, positions.size()}}},
            .blocks = std::vector<BlockId>(kBlocks + kMostStateBlocks),
            .states = {{replayed > 0 ? kBlocks : StateUse::kZeros,
                        replayed,
                        {{replayed + positions.size() - 1, kBlocks}},
                        1}}};
  std::iota(step.blocks.begin(), step.blocks.end(), 0);
  for (int position = positions.begin; position < positions.end; ++position) {
    step.rows.push_back({position * position % kVocabulary, position, 0});
    step.logit_rows.push_back(position - positions.begin);
  }
  return step;
}

AdapterWeights dummy_adapter(const Plan& plan, uint64_t seed) {
  const DType type = plan.bounds.weight_type;
  const auto matrix_of = [&](const std::string& name, int64_t channels, int64_t inputs) {
    std::vector<std::byte> stored(size_of(DType::kBF16) * channels * inputs);
    std::vector<std::byte> matrix(size_of(type) * channels * inputs);
    DummyWeights(seed).read({name, {channels, inputs}}, {0, channels * inputs}, stored.data());
    convert_elements(DType::kBF16, stored.data(), type, matrix.data(), channels * inputs);
    return matrix;
  };
  std::map<std::string, AdaptableLayer> layers;
  for (const Plan::Rank& rank : plan.ranks) add_adaptable_layers(rank.program, layers);
  AdapterWeights weights;
  for (uint64_t index = seed; const auto& [name, layer] : layers) {
    // Routers are left as they are, so that no rounding brings two experts to a tie.
    constexpr std::array kRanks{3, 10, 0, 1, 16};
    const int rank = kRanks.at(index++ % kRanks.size());
    if (rank == 0 || name.ends_with("router") || name == "topics") continue;
    weights.layers[name] = {rank,
                            layer.is_table ? matrix_of(name + ".A", layer.inputs, rank)
                                           : matrix_of(name + ".A", rank, layer.inputs),
                            matrix_of(name + ".B", layer.outputs, rank)};
  }
  return weights;
}

void run_tiny_model(Ranks& ranks, const std::function<void(std::span<const float> logits)>& use,
                    const Plan* adapted) {
  for (int slot = kNone; slot < (adapted != nullptr ? adapted->bounds.adapter_slots : 0); ++slot) {
    if (slot != kNone) ranks.store_adapter(slot, dummy_adapter(*adapted, 0));
    int position = 0;
    for (const int rows : kStepRows) {
      Step step = tiny_step({position, position + rows});
      step.sequences.front().adapter = slot;
      position += rows;
      ranks.start(step);
      ranks.finish([&](RowsView chunk, Range /*rows*/) {
        for (int row = 0; row < chunk.rows; ++row) use(chunk[row]);
      });
    }
  }
}

bool matches_reference(const cpu::Kernels& kernels, const Bounds& bounds, const WeightFormat& format) {
  // Products that round their inputs would hide a wrong last bit in the other kernels.
  if (host::rounds_inputs(format, bounds.weight_type)) {
    Bounds exact = bounds;
    exact.weight_type = DType::kF32;
    if (!matches_reference(kernels, exact, format)) return false;
  }
  const Plan plan = plan_tiny_model(
      {.dtype = bounds.weight_type, .kv_cache_dtype = bounds.cache_type, .lora = {bounds.adapter_slots > 0}},
      format, bounds.state_blocks > 0);
  return logit_bits(plan, &kernels) == logit_bits(plan, nullptr);
}

const cpu::Kernels& choose_kernels(const Plan& plan) {
  const std::vector<WeightFormat> formats = kinds_of_format(plan);
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    const auto matches = [&](const WeightFormat& format) {
      return matches_reference(*kernels, plan.bounds, format);
    };
    if (std::ranges::all_of(formats, matches)) return *kernels;
    log::warning("the {} kernels disagree with the reference on this processor, and are not used",
                 kernels->name);
  }
  throw UsageError("Tenon needs a processor with AVX2 and FMA, or a 64-bit Arm one");
}

}  // namespace tenon
