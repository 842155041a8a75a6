#include "plan/advice.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "plan/traffic.h"

namespace tenon {
namespace {

using Suggestion = PlanReport::Suggestion;
using Advice = std::optional<Suggestion>;

// Planning takes time for each rank, and an answer is promised within a second.
constexpr int kMostRanksPlanned = 256;
constexpr int kLeastTokenBudget = 32;
// Above this, the driver and other programs have too little to spare.
constexpr int kMostPercent = 97;

// Each method tries one kind of change to options that do not fit.
class Advisor {
 public:
  Advisor(const Planner& planner, const Attempt& attempt)
      : planner_(planner), attempt_(attempt), options_(planner.options()) {
    // With `auto`, a change must reach the length at hand, and need not be searched for its own longest.
    options_.max_model_len = attempt.bounds.max_length;
  }

  Advice more_ranks() const {
    if (options_.device_memory.empty()) return std::nullopt;  // they would share the same memory
    if (!options_.gpus.empty()) return std::nullopt;
    // The next devices are the encoder's.
    const std::vector<DeviceId>& encoders = options_.mm_encoder_devices;
    if (!encoders.empty() && (encoders.front().kind != Device::kCpu || options_.device == Device::kCpu)) {
      return std::nullopt;
    }
    EngineOptions options = options_;
    const int first = std::max(options_.tensor_parallel_size + 1, fewest_conceivable_ranks());
    for (int ranks = first, planned = 0;; ++ranks) {
      const int devices = ranks * options.pipeline_parallel_size * options.data_parallel_size;
      planned += devices;
      if (planned > kMostRanksPlanned) break;
      options.tensor_parallel_size = ranks;
      Suggestion suggestion{{"--tensor-parallel-size", std::to_string(ranks)}, "more ranks"};
      if (options.device_memory.size() > 1) {
        options.device_memory.resize(devices, std::ranges::min(options_.device_memory));
        suggestion.flags.emplace_back("--device-memory");
        suggestion.flags.push_back(fmt::format("{}", fmt::join(options.device_memory, ",")));
      }
      if (Advice advice = if_it_fits(options, suggestion)) return advice;
    }
    return std::nullopt;
  }

  // The most that fit. Devices of their own go to those that are left.
  Advice fewer_replicas() const {
    const int asked = options_.data_parallel_size;
    const bool keeps_ranks = !options_.device_memory.empty() || !options_.hosts.empty();
    std::vector<int> counts;
    for (int count = asked - 1; count > 0; --count) {
      if (!keeps_ranks || asked % count == 0) counts.push_back(count);
    }
    const auto advice_for = [&](int count) {
      EngineOptions options = options_;
      options.data_parallel_size = count;
      Suggestion suggestion{{"--data-parallel-size", std::to_string(count)}, "fewer replicas"};
      if (keeps_ranks) {
        options.tensor_parallel_size *= asked / count;
        suggestion.flags.insert(suggestion.flags.end(),
                                {"--tensor-parallel-size", std::to_string(options.tensor_parallel_size)});
        suggestion.reason += ", each on more devices";
      }
      return if_it_fits(options, suggestion);
    };
    const auto most = std::ranges::partition_point(counts, [&](int count) { return !advice_for(count); });
    return most == counts.end() ? std::nullopt : advice_for(*most);
  }

  Advice shorter_length() const { return shorter_with(options_, {{}, "a shorter length"}); }

  Advice higher_utilization() const {
    // No rank's total shrinks as the budget grows, so the fullest says where to start.
    double needed = options_.gpu_memory_utilization;
    for (const Attempt::Rank& rank : attempt_.ranks) {
      if (options_.device_memory.empty() || rank.budget_bytes == 0) continue;
      const double fullness =
          static_cast<double>(rank.total_bytes()) / static_cast<double>(rank.budget_bytes);
      needed = std::max(needed, options_.gpu_memory_utilization * fullness);
    }
    if (needed * 100 > kMostPercent || !planner_.with(utilizing(kMostPercent)).attempt().fits())
      return std::nullopt;
    int percent = static_cast<int>(needed * 100);
    while (!planner_.with(utilizing(percent)).attempt().fits()) ++percent;
    return if_it_fits(utilizing(percent), {utilization_flag(percent), "a higher utilization"});
  }

  // Only when the user sized the cache.
  Advice other_cache_size() const {
    if (!options_.num_gpu_blocks_override && !options_.kv_cache_memory_bytes) return std::nullopt;
    EngineOptions options = options_;
    const int blocks = ceil_div(std::max(attempt_.usable_blocks, attempt_.bounds.sequence_blocks()) -
                                    attempt_.bounds.least_state_blocks(),
                                static_cast<int>(attempt_.bounds.cache_groups.size()));
    options.num_gpu_blocks_override = blocks;
    return if_it_fits(options,
                      {{"--num-gpu-blocks-override", std::to_string(blocks)}, "another size of cache"});
  }

  Advice smaller_steps() const {
    EngineOptions options = options_;
    options.enable_chunked_prefill = true;
    if (!options_.enable_chunked_prefill)
      return if_it_fits(options, {{"--enable-chunked-prefill"}, "chunked prefill"});
    options.max_num_batched_tokens = kLeastTokenBudget;
    if (!planner_.with(options).attempt().fits()) return std::nullopt;
    for (int tokens = attempt_.bounds.token_budget() / 2; tokens >= kLeastTokenBudget; tokens /= 2) {
      options.max_num_batched_tokens = tokens;
      Advice advice =
          if_it_fits(options, {{"--max-num-batched-tokens", std::to_string(tokens)}, "smaller steps"});
      if (advice) return advice;
    }
    return std::nullopt;
  }

  Advice narrower_type() const {
    if (attempt_.bounds.weight_type == DType::kF16) return std::nullopt;
    EngineOptions options = options_;
    const bool f16 = planner_.model().dtype == DType::kF16 || !options.gpus_have_bf16;
    options.dtype = f16 ? DType::kF16 : DType::kBF16;
    if (options.dtype == attempt_.bounds.weight_type) return std::nullopt;
    return if_it_fits(options, {{"--dtype", std::string(name_of(*options.dtype))}, "16-bit weights"});
  }

  Advice usual_cache_type() const {
    if (attempt_.bounds.cache_type == attempt_.bounds.weight_type) return std::nullopt;
    EngineOptions options = options_;
    options.kv_cache_dtype.reset();
    return if_it_fits(options, {{"--kv-cache-dtype", "auto"}, "a cache in the model's type"});
  }

  Advice narrower_cache() const {
    if (is_scaled(attempt_.bounds.cache_type)) return std::nullopt;
    EngineOptions options = options_;
    options.kv_cache_dtype = DType::kInt8;
    return if_it_fits(options, {{"--kv-cache-dtype", "int8"}, "an 8-bit cache"});
  }

  // The most bits that fit.
  Advice quantized_weights() const {
    return first_quantized([&](const EngineOptions& options, Suggestion suggestion) {
      return if_it_fits(options, std::move(suggestion));
    });
  }

  Advice quantized_and_shorter() const {
    return first_quantized([&](const EngineOptions& options, Suggestion suggestion) {
      suggestion.reason += ", and a shorter length";
      return shorter_with(options, std::move(suggestion));
    });
  }

  Advice quantized_higher_and_shorter() const {
    if (options_.gpu_memory_utilization * 100 >= kMostPercent) return std::nullopt;
    return first_quantized([&](EngineOptions options, Suggestion suggestion) {
      options.gpu_memory_utilization = kMostPercent / 100.0;
      std::ranges::copy(utilization_flag(kMostPercent), std::back_inserter(suggestion.flags));
      suggestion.reason += ", a higher utilization and a shorter length";
      return shorter_with(options, std::move(suggestion));
    });
  }

  Advice fewer_images() const {
    EngineOptions options = options_;
    for (int images = attempt_.media ? attempt_.media->least_pages / 2 : 0; images > 0; images /= 2) {
      options.limit_mm_per_prompt["image"] = images;
      Advice advice = if_it_fits(
          options, {{"--limit-mm-per-prompt", fmt::format("image={}", images)}, "fewer images in a prompt"});
      if (advice) return advice;
    }
    return std::nullopt;
  }

  Advice smaller_encoder_cache() const {
    if (!attempt_.media || options_.mm_encoder_cache_pieces == 1) return std::nullopt;
    EngineOptions options = options_;
    options.mm_encoder_cache_pieces = 1;
    return if_it_fits(options, {{"--mm-encoder-cache-pieces", "1"}, "a smaller encoder cache"});
  }

  Advice smaller_images() const {
    constexpr int kFewestTokens = 256;
    if (!attempt_.media || !planner_.model().encoder->spec.has_any_size()) return std::nullopt;
    const int side = planner_.model().encoder->spec.tile_size;
    EngineOptions options = options_;
    for (int tokens = attempt_.media->largest.features / 2; tokens >= kFewestTokens; tokens /= 2) {
      options.mm_max_pixels = tokens * side * side;
      const std::string setting = std::to_string(*options.mm_max_pixels);
      if (Advice advice =
              if_it_fits(options, {{"--mm-processor-kwargs.max_pixels", setting}, "smaller images"}))
        return advice;
    }
    return std::nullopt;
  }

  Advice split_encoder() const {
    if (!attempt_.media || attempt_.media->replicas == 1) return std::nullopt;
    EngineOptions options = options_;
    options.mm_encoder_tp_mode = EncoderMode::kWeights;
    return if_it_fits(options, {{"--mm-encoder-tp-mode", "weights"}, "one encoder split among the ranks"});
  }

  Advice fewer_adapters() const {
    EngineOptions options = options_;
    for (int& slots = options.lora.max_loras; options.lora.enabled && (slots /= 2) > 0;) {
      if (Advice advice =
              if_it_fits(options, {{"--max-loras", std::to_string(slots)}, "fewer adapters at once"}))
        return advice;
    }
    return std::nullopt;
  }

  Advice smaller_adapter_cache() const {
    if (!options_.lora.enabled || options_.lora.cached() == 1) return std::nullopt;
    EngineOptions options = options_;
    options.lora.max_cpu_loras = 1;
    return if_it_fits(options,
                      {{"--max-cpu-loras", "1"}, "adapters that are read again when they are needed"});
  }

  Advice lower_adapter_rank() const {
    EngineOptions options = options_;
    for (int& rank = options.lora.max_lora_rank; options.lora.enabled && (rank /= 2) >= kRankGroup;) {
      if (Advice advice =
              if_it_fits(options, {{"--max-lora-rank", std::to_string(rank)}, "smaller adapters"}))
        return advice;
    }
    return std::nullopt;
  }

  Advice no_draft() const {
    const bool has_head = options_.speculation.uses_head();
    if (planner_.draft() == nullptr && !has_head) return std::nullopt;
    EngineOptions options = options_;
    options.speculation = {};
    return if_it_fits(options,
                      {{"--speculative-config", "None"}, has_head ? "no draft head" : "no draft model"});
  }

  // For when no one change on the same devices is enough.
  Advice higher_and_shorter() const {
    if (options_.gpu_memory_utilization * 100 >= kMostPercent) return std::nullopt;
    return shorter_with(utilizing(kMostPercent),
                        {utilization_flag(kMostPercent), "a higher utilization and a shorter length"});
  }

  // The same devices in as few stages as keep the exchanges shorter than the arithmetic.
  Advice more_stages() const {
    if (!is_bound_by_exchanges(planner_)) return std::nullopt;
    const std::string reason =
        fmt::format("pipeline stages, since over {} the exchanges would outlast the arithmetic",
                    is_bound_by_network(planner_)
                        ? "the network"
                        : traffic_of(planner_.replica_programs(), attempt_.bounds, options_).link());
    EngineOptions options = options_;
    const int devices = options.replica_ranks();
    for (int ranks = options_.tensor_parallel_size - 1; ranks > 0; --ranks) {
      if (devices % ranks != 0) continue;
      options.tensor_parallel_size = ranks;
      options.pipeline_parallel_size = devices / ranks;
      const Planner staged = planner_.with(options);
      if (is_bound_by_exchanges(staged)) continue;
      Advice advice = if_it_fits(staged, {{"--tensor-parallel-size", std::to_string(ranks),
                                           "--pipeline-parallel-size", std::to_string(devices / ranks)},
                                          reason});
      if (advice) return advice;
    }
    return std::nullopt;
  }

 private:
  Advice if_it_fits(const EngineOptions& options, Suggestion suggestion) const {
    return if_it_fits(planner_.with(options), std::move(suggestion));
  }

  static Advice if_it_fits(const Planner& changed, Suggestion suggestion) {
    return changed.attempt().fits() ? Advice(std::move(suggestion)) : std::nullopt;
  }

  template <typename Try>
  Advice first_quantized(const Try& try_with) const {
    if (planner_.model().quantization != Quantization::kOff) return std::nullopt;
    EngineOptions options = options_;
    for (const auto& [quantization, reason] :
         {std::pair(Quantization::kInt8, "8-bit weights"),
          std::pair(Quantization::kInt4, "4-bit weights, which cost accuracy")}) {
      if (quantization == options_.quantization) continue;
      options.quantization = quantization;
      if (Advice advice =
              try_with(options, Suggestion{{"--quantization", std::string(name_of(quantization))}, reason}))
        return advice;
    }
    return std::nullopt;
  }

  Advice shorter_with(EngineOptions options, Suggestion suggestion) const {
    const int length = planner_.with(options).longest_that_fits(attempt_.bounds.max_length - 1);
    if (length < std::min(kUsefulLength, ceil_div(attempt_.bounds.max_length, 2))) return std::nullopt;
    options.max_model_len = length;
    suggestion.flags.insert(suggestion.flags.end(), {"--max-model-len", std::to_string(length)});
    return if_it_fits(options, std::move(suggestion));
  }

  EngineOptions utilizing(int percent) const {
    EngineOptions options = options_;
    options.gpu_memory_utilization = percent / 100.0;
    return options;
  }

  static std::vector<std::string> utilization_flag(int percent) {
    return {"--gpu-memory-utilization", fmt::format("{:.2f}", percent / 100.0)};
  }

  // If weights and one sequence's cache were spread perfectly, and nothing else but the reserve took room.
  int fewest_conceivable_ranks() const {
    double bytes = 0;
    for (const Attempt::Rank& rank : attempt_.ranks) {
      const bool per_rank_cache = options_.kv_cache_memory_bytes && !options_.num_gpu_blocks_override;
      bytes +=
          static_cast<double>(rank.layout.weights_bytes + (per_rank_cache ? 0 : rank.layout.cache_bytes));
    }
    const double room =
        static_cast<double>(std::ranges::min(options_.device_memory)) * options_.gpu_memory_utilization -
        static_cast<double>(attempt_.ranks.front().reserve_bytes);
    const double ranks =
        bytes / std::max(room, 1.0) / options_.pipeline_parallel_size / options_.data_parallel_size;
    return static_cast<int>(std::min<double>(ranks, kMostRanksPlanned + 1));
  }

  bool is_bound_by_exchanges(const Planner& planner) const {
    const PlanReport::Traffic traffic = traffic_of(planner.replica_programs(), attempt_.bounds, options_);
    return traffic.link_seconds() > traffic.compute_seconds || is_bound_by_network(planner);
  }

  bool is_bound_by_network(const Planner& planner) const {
    const auto network = network_of(planner.programs(), attempt_.bounds, planner.options());
    return network && network->seconds > network->compute_seconds;
  }

  const Planner& planner_;
  const Attempt& attempt_;
  EngineOptions options_;
};

}  // namespace

std::vector<Suggestion> suggest(const Planner& planner, const Attempt& attempt) {
  const Advisor advisor(planner, attempt);
  std::vector<Suggestion> suggestions;
  const auto offer = [&](Advice advice) {
    if (advice) suggestions.push_back(std::move(*advice));
  };
  if (attempt.fits()) {
    offer(advisor.more_stages());
    return suggestions;
  }

  offer(advisor.shorter_length());
  offer(advisor.higher_utilization());
  offer(advisor.fewer_replicas());
  offer(advisor.other_cache_size());
  offer(advisor.smaller_steps());
  offer(advisor.narrower_type());
  offer(advisor.usual_cache_type());
  offer(advisor.fewer_images());
  offer(advisor.smaller_encoder_cache());
  offer(advisor.split_encoder());
  offer(advisor.no_draft());
  offer(advisor.fewer_adapters());
  offer(advisor.smaller_adapter_cache());
  offer(advisor.lower_adapter_rank());
  if (suggestions.empty()) offer(advisor.higher_and_shorter());
  const bool keeps_answers = !suggestions.empty();
  // These change the model's answers.
  offer(advisor.narrower_cache());
  offer(advisor.smaller_images());
  Advice quantized = advisor.quantized_weights();
  if (!quantized && !keeps_answers) quantized = advisor.quantized_and_shorter();
  if (!quantized && suggestions.empty()) quantized = advisor.quantized_higher_and_shorter();
  offer(std::move(quantized));
  // The hardware that the user has comes first.
  offer(advisor.more_ranks());
  return suggestions;
}

}  // namespace tenon
