#include "plan/planner.h"

#include <fmt/core.h>

#include "base/bytes.h"
#include "plan/budget.h"
#include "plan/rank_layout.h"

namespace tenon {
namespace {

// What differs between kinds of device, besides the type of activations.
struct DeviceRules {
  int token_budget = 0;
  int logit_rows = 0;
  uint64_t reserve_bytes = 0;
  uint64_t reserve_for_peers = 0;
};

// Products reach full speed well below 256 rows, and a running stream waits for at most one step.
constexpr DeviceRules kCpuRules{.token_budget = 256, .logit_rows = 64};
// The reserve is for what cannot be computed: the driver's context, graphs, and NCCL's buffers.
constexpr DeviceRules kGpuRules{2048, 256, 512 * kMiB, 256 * kMiB};

// The program, a tokenizer, stacks and the allocator's slack.
constexpr uint64_t kProcessBytes = 192 * kMiB;
constexpr int kThreadsInProcessBytes = 64;

// When no length fits, the refusal and its advice are about this one.
constexpr int kUsefulLength = 2048;

}  // namespace

Planner::Planner(const Model& model, EngineOptions options, const Host& host)
    : model_(&model),
      options_(std::move(options)),
      host_(&host),
      programs_(std::make_shared<const std::vector<Program>>(record_programs(
          model.forward, {options_.tensor_parallel_size, options_.pipeline_parallel_size}))) {}

Planner Planner::with(const EngineOptions& options) const {
  if (options.tensor_parallel_size != options_.tensor_parallel_size ||
      options.pipeline_parallel_size != options_.pipeline_parallel_size) {
    return {*model_, options, *host_};
  }
  Planner other = *this;
  other.options_ = options;
  return other;
}

Attempt Planner::without_cache(int length) const {
  const bool on_cpu = options_.device == Device::kCpu;
  const DeviceRules& rules = on_cpu ? kCpuRules : kGpuRules;
  const int tokens =
      options_.max_num_batched_tokens.value_or(options_.enable_chunked_prefill ? rules.token_budget : length);
  const DType weight_type = options_.dtype.value_or(model_->dtype);
  const auto ranks = static_cast<int>(programs_->size());
  Attempt attempt{.bounds = {.tokens = tokens,
                             .logit_rows = std::min(tokens, rules.logit_rows),
                             .max_length = length,
                             .block_size = options_.block_size,
                             .weight_type = weight_type,
                             .cache_type = options_.kv_cache_dtype.value_or(weight_type),
                             .activation_type = on_cpu ? DType::kF32 : weight_type},
                  .reserve_bytes = rules.reserve_bytes + (ranks > 1 ? rules.reserve_for_peers : 0)};
  const int all_threads = on_cpu ? std::max(ranks, options_.threads.value_or(host_->cores)) : ranks;
  for (int rank = 0; rank < ranks; ++rank) {
    // A GPU samples all of a chunk's rows at once.
    const int threads = on_cpu ? share_of(all_threads, ranks, rank).size() : rules.logit_rows;
    attempt.ranks.push_back({lay_out_rank((*programs_)[rank], attempt.bounds, threads), threads});
  }
  attempt.host_bytes =
      options_.host_pool_bytes + kProcessBytes + kMiB * std::max(0, all_threads - kThreadsInProcessBytes);
  return attempt;
}

Attempt Planner::attempt(int length) const {
  Attempt attempt = without_cache(length);
  fit_cache(options_, *host_, attempt);
  if (attempt.fits() && !options_.enable_chunked_prefill && attempt.bounds.tokens < length) {
    attempt.problem = fmt::format(
        "Without chunked prefill, --max-num-batched-tokens {} must be at least --max-model-len {}.",
        attempt.bounds.tokens, length);
  }
  return attempt;
}

Attempt Planner::attempt() const {
  if (options_.max_model_len != EngineOptions::kLongestThatFits) {
    return attempt(options_.max_model_len.value_or(model_->max_length));
  }
  const int longest = longest_that_fits(model_->max_length);
  return attempt(longest > 0 ? longest : std::min(model_->max_length, kUsefulLength));
}

int Planner::longest_that_fits(int limit) const {
  if (limit == 0 || attempt(limit).fits()) return limit;
  if (!attempt(1).fits()) return 0;
  int fits = 1;
  for (--limit; fits < limit;) {
    const int middle = fits + ceil_div(limit - fits, 2);
    if (attempt(middle).fits()) {
      fits = middle;
    } else {
      limit = middle - 1;
    }
  }
  return fits;
}

}  // namespace tenon
