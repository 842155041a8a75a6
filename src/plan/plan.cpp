#include "plan/plan.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/machine.h"
#include "plan/check_options.h"
#include "plan/rank_layout.h"

namespace tenon {
namespace {

// Products reach full speed well below this, and a running stream waits for at most one such step.
constexpr int kDefaultTokenBudget = 256;
// Enough rows that the vocabulary's product is bound by arithmetic, so that more would gain nothing.
constexpr int kLogitRows = 64;
// A CPU's memory is shared with everything else on the machine, so the default cache is modest.
constexpr uint64_t kDefaultCacheLimit = 4 * kGiB;
constexpr uint64_t kDefaultCacheDivisor = 4;
constexpr uint64_t kMaxBlocks = 1 << 24;

class Planner {
 public:
  Planner(const Model& model, const EngineOptions& options, const Host& host)
      : model_(model),
        options_(options),
        host_(host),
        budget_(
            static_cast<uint64_t>(static_cast<double>(host.memory_bytes) * options.gpu_memory_utilization)),
        programs_(record_programs(model.forward, options.tensor_parallel_size)) {}

  struct Attempt {
    Plan plan;
    std::string problem;  // empty if it fits
  };

  Attempt attempt(int length) const {
    Attempt result{without_cache(length)};
    result.problem = add_cache(result.plan);
    if (result.problem.empty() && !options_.enable_chunked_prefill && result.plan.bounds.tokens < length) {
      result.problem = fmt::format(
          "without chunked prefill, --max-num-batched-tokens {} must be at least --max-model-len {}",
          result.plan.bounds.tokens, length);
    }
    return result;
  }

  // 0 if none does.
  int longest_that_fits(int limit) const {
    int fits = 0;
    while (fits < limit) {
      const int middle = fits + ceil_div(limit - fits, 2);
      if (attempt(middle).problem.empty()) {
        fits = middle;
      } else {
        limit = middle - 1;
      }
    }
    return fits;
  }

 private:
  Plan without_cache(int length) const {
    const int tokens = options_.max_num_batched_tokens.value_or(
        options_.enable_chunked_prefill ? kDefaultTokenBudget : length);
    const DType weight_type = options_.dtype.value_or(model_.dtype);
    Plan plan{{.tokens = tokens,
               .logit_rows = std::min(tokens, kLogitRows),
               .max_length = length,
               .block_size = options_.block_size,
               .weight_type = weight_type,
               .cache_type = options_.kv_cache_dtype.value_or(weight_type)}};
    const auto ranks = static_cast<int>(programs_.size());
    for (const Program& program : programs_) {
      const int threads =
          std::max(1, share_of(options_.threads.value_or(host_.cores), ranks, program.rank).size());
      plan.ranks.push_back({program, lay_out_rank(program, plan.bounds, threads), threads});
    }
    return plan;
  }

  std::string budget_in_words() const {
    return fmt::format("{} is available and --gpu-memory-utilization {} allows {}",
                       format_bytes(host_.memory_bytes), options_.gpu_memory_utilization,
                       format_bytes(budget_));
  }

  // Returns what is wrong, if anything.
  std::string add_cache(Plan& plan) const {
    const uint64_t fixed = plan.total_bytes();
    if (fixed >= budget_) {
      return fmt::format("weights and activations need {}, but {}", format_bytes(fixed), budget_in_words());
    }
    const uint64_t room = budget_ - fixed;
    uint64_t block = 0;
    uint64_t fullest = 0;
    for (const Plan::Rank& rank : plan.ranks) {
      const uint64_t bytes = block_bytes(rank.layout, CacheGroup::kSelf);
      block += bytes;
      fullest = std::max(fullest, bytes);
    }

    const int length = plan.bounds.max_length;
    const auto one_sequence = static_cast<uint64_t>(ceil_div(length, options_.block_size));
    std::string asker = fmt::format("--max-model-len {}", length);
    uint64_t blocks = 0;
    if (options_.num_gpu_blocks_override) {
      blocks = static_cast<uint64_t>(*options_.num_gpu_blocks_override);
      asker = fmt::format("--num-gpu-blocks-override {}", blocks);
    } else if (options_.kv_cache_memory_bytes) {
      blocks = *options_.kv_cache_memory_bytes / fullest;
      asker = fmt::format("--kv-cache-memory-bytes {}", *options_.kv_cache_memory_bytes);
    } else {
      const uint64_t modest = std::min(kDefaultCacheLimit, room / kDefaultCacheDivisor) / block;
      blocks = std::clamp(modest, one_sequence, one_sequence * options_.max_num_seqs);
    }

    if (blocks < one_sequence) {
      return fmt::format("--max-model-len {} needs {} of KV cache, and {} holds only {} tokens", length,
                         format_bytes(one_sequence * block), asker, blocks * options_.block_size);
    }
    if (blocks > room / block) {
      return fmt::format("{} needs {} of KV cache, and the weights and activations leave {}: {}", asker,
                         format_bytes(blocks * block), format_bytes(room), budget_in_words());
    }
    plan.blocks[CacheGroup::kSelf] = static_cast<int>(std::min(blocks, kMaxBlocks));
    for (Plan::Rank& rank : plan.ranks) lay_out_cache(plan.blocks, rank.layout);
    return "";
  }

  const Model& model_;
  const EngineOptions& options_;
  const Host& host_;
  uint64_t budget_;
  std::vector<Program> programs_;
};

}  // namespace

Host this_host() { return {available_memory(), usable_cores()}; }

int Plan::threads() const {
  int total = 0;
  for (const Rank& rank : ranks) total += rank.threads;
  return total;
}

uint64_t Plan::total_bytes() const {
  uint64_t total = 0;
  for (const Rank& rank : ranks) total += rank.layout.total_bytes();
  return total;
}

Plan make_plan(const Model& model, const EngineOptions& options, const Host& host) {
  check_options(options, model);
  const Planner planner(model, options, host);
  const bool longest = options.max_model_len == EngineOptions::kLongestThatFits;
  const int length = longest ? model.max_length : options.max_model_len.value_or(model.max_length);
  Planner::Attempt asked = planner.attempt(length);
  if (asked.problem.empty()) return std::move(asked.plan);

  const int shorter = planner.longest_that_fits(length - 1);
  if (shorter == 0) throw UsageError("{}", asked.problem);
  if (!longest) throw UsageError("{}. It fits with: --max-model-len {}", asked.problem, shorter);
  return planner.attempt(shorter).plan;
}

std::vector<std::string> describe(const Plan& plan) {
  std::vector<std::string> lines;
  for (const auto& [program, layout, threads] : plan.ranks) {
    lines.push_back(fmt::format("rank {}: {} thread{}, weights {}, activations {}, KV cache {}", program.rank,
                                threads, threads == 1 ? "" : "s", format_bytes(layout.weights_bytes),
                                format_bytes(layout.arena_bytes), format_bytes(layout.cache_bytes)));
  }
  const int64_t tokens = int64_t{plan.blocks[CacheGroup::kSelf]} * plan.bounds.block_size;
  lines.push_back(fmt::format("the {} KV cache holds {} tokens, {:.1f} times --max-model-len {}",
                              name_of(plan.bounds.cache_type), tokens,
                              static_cast<double>(tokens) / plan.bounds.max_length, plan.bounds.max_length));
  return lines;
}

}  // namespace tenon
