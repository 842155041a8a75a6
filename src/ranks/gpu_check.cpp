#include "ranks/gpu_check.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "checkpoint/dummy_weights.h"
#include "plan/processes.h"
#include "ranks/host_ranks.h"
#include "ranks/open_ranks.h"
#include "ranks/self_check.h"
#include "sampling/device_sampling.h"

namespace tenon {
namespace {

// In steps of the type's precision. Rounding stays well below this; a wrong layout or a lost copy is far
// above.
constexpr double kAllowedError = 16;

std::vector<float> logits_of(Ranks& ranks, const Plan& plan) {
  std::vector<float> all;
  run_tiny_model(
      ranks, [&](std::span<const float> logits) { all.insert(all.end(), logits.begin(), logits.end()); },
      &plan);
  return all;
}

// The first tokens of a prompt each sample in another way.
bool samples_like_host(Ranks& ranks, const cpu::Kernels& kernels) {
  const std::vector<SamplingParams> ways{{.temperature = 0},
                                         {.temperature = 1},
                                         {.temperature = 2, .top_p = 0.7F},
                                         {.temperature = 2, .top_k = 5},
                                         {.temperature = 1, .min_p = 0.2F, .repetition_penalty = 2}};
  const std::vector<TokenId> prompt{3, 1, 4, 1, 5};
  const auto inputs_of = [&](int row) {
    return SampleInputs{ways[row], static_cast<uint64_t>(row), std::span(prompt).first(row + 1), 1};
  };
  const auto rows = static_cast<int>(prompt.size());
  Step step = tiny_step({0, rows});
  for (int row = 0; row < rows; ++row) step.rows[row].token = prompt[row];

  std::vector<TokenId> expected;
  int vocabulary = 0;
  ranks.start(step);
  ranks.finish([&](RowsView logits, Range chunk) {
    vocabulary = logits.width;
    Sampler sampler(kernels, vocabulary, ranks.sampler_room().scratch);
    for (int row = 0; row < logits.rows; ++row)
      expected.push_back(sampler.sample(logits[row], inputs_of(chunk.begin + row)));
  });
  for (int row = 0; row < rows; ++row) DeviceSampling().add_sample(inputs_of(row), vocabulary, step);
  ranks.start(step);
  return std::ranges::equal(ranks.finish(nullptr), expected, {}, &Sampled::token);
}

// Relative to the size of the reference's logits.
double error_of(Ranks& ranks, const EngineOptions& gpus, const WeightFormat& format, bool is_recurrent) {
  const Plan on_cpu = plan_tiny_model(
      {.dtype = gpus.dtype, .kv_cache_dtype = gpus.kv_cache_dtype, .lora = gpus.lora}, format, is_recurrent);
  HostRanks reference(on_cpu, DummyWeights(0), nullptr);
  const std::vector<float> expected = logits_of(reference, on_cpu);
  const std::vector<float> found = logits_of(ranks, on_cpu);

  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(found[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

// The reference rounds the inputs of integer products to 8 bits with their sign, and the two may round a
// cached value apart. It does not round inputs to FP8, which moves them by about 2^-5 on average.
double precision_of(const Plan& tiny, const WeightFormat& format) {
  const Bounds& bounds = tiny.bounds;
  if (tiny.report.fp8_inputs) return 0x1p-6;
  if (format.has_integer_products() || is_scaled(bounds.cache_type)) return 0x1p-7;
  return bounds.weight_type == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

void check_replica(const Plan& plan, const EngineOptions& options, const cpu::Kernels& kernels, Range ranks) {
  std::set<int> gpus;
  for (const Plan::Rank& rank : plan.ranks_in(ranks)) {
    if (rank.device.kind != Device::kCpu) gpus.insert(rank.device.index);
  }
  if (gpus.empty()) return;
  const EngineOptions on_gpus{.dtype = plan.bounds.weight_type,
                              .kv_cache_dtype = plan.bounds.cache_type,
                              .device = options.device,
                              .gpus = {gpus.begin(), gpus.end()},
                              .gpus_have_fp8 = plan.report.fp8_inputs,
                              .enforce_eager = options.enforce_eager,
                              .kernel_tuning_seconds = 0,
                              .device_memory = {kGiB},
                              .lora = {options.lora.enabled},
                              .tensor_parallel_size = static_cast<int>(gpus.size())};
  const bool is_recurrent = plan.bounds.state_blocks > 0;
  for (const WeightFormat& format : kinds_of_format(plan)) {
    const Plan tiny = plan_tiny_model(on_gpus, format, is_recurrent);
    const std::unique_ptr<Ranks> on_cards = open_ranks(tiny, on_gpus, DummyWeights(0), kernels);
    const double error = error_of(*on_cards, on_gpus, format, is_recurrent);
    log::debug("A tiny model on the GPUs is off from the reference by {:.2g} of its size", error);
    const bool agrees = error <= kAllowedError * precision_of(tiny, format);
    if (agrees && samples_like_host(*on_cards, kernels)) continue;
    throw UsageError(
        "a tiny model on GPU {} {}, so nothing is served there. Give --device cpu, and please report this "
        "with "
        "`tenon collect-env`",
        fmt::join(gpus, ", "),
        agrees ? "samples other tokens than the CPU does"
               : fmt::format("is off from the reference by {:.2g} of its size", error));
  }
}

}  // namespace

void check_gpus(std::span<const Plan> replicas, const EngineOptions& options, const cpu::Kernels& kernels,
                int process) {
  for (const Plan& plan : replicas) {
    if (const Range held = plan.own(ranks_by_process(options)[process]); !held.empty())
      check_replica(plan, options, kernels, held);
  }
}

}  // namespace tenon
