#include "plan/planner.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "backend/adapter_slots.h"
#include "backend/gpu/sizing.h"
#include "base/bytes.h"
#include "checkpoint/quantized/column_cache.h"
#include "plan/budget.h"
#include "plan/processes.h"
#include "plan/rank_layout.h"
#include "plan/response_store.h"
#include "plan/speculation.h"
#include "plan/weight_formats.h"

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

// Cards such as the H100 need larger steps to reach full speed, and vLLM gives them the same budget.
constexpr int kLargeTokenBudget = 8192;
constexpr uint64_t kLargeCardBytes = 70 * kGiB;

// The program, a tokenizer, grammars, the first connections, stacks and the allocator's slack.
constexpr uint64_t kProcessBytes = 256 * kMiB;
constexpr int kThreadsInProcessBytes = 64;
// Another scheduler's tables, its threads, and what the router remembers of its prompts.
constexpr uint64_t kReplicaBytes = 32 * kMiB;

// The driver's own, for each GPU; like the reserve, an estimate.
constexpr uint64_t kDriverHostBytes = 256 * kMiB;
// They load its weights, and sample the rows that need the host.
constexpr int kMostThreadsForGpu = 8;

const DeviceRules& rules_of(Device device) { return device == Device::kCpu ? kCpuRules : kGpuRules; }

bool takes_whole_texts(const Model& model) { return model.pooling && model.pooling->takes_whole_texts; }

int usual_token_budget(const Model& model, const EngineOptions& options, const Host& host, int length) {
  const int usual = rules_of(options.device).token_budget;
  if (!takes_whole_texts(model)) return options.enable_chunked_prefill ? usual : length;
  if (options.device != Device::kCpu) return usual;
  // An encoder's matrices are small, so its threads divide the rows, and a step takes as long on any number.
  constexpr int kMostThreadsCounted = 16;
  const int threads =
      options.threads.value_or(host.cores) / (options.hosts.empty() ? options.data_parallel_size : 1);
  return usual * std::clamp(threads, 1, kMostThreadsCounted);
}

bool wants_large_steps(const EngineOptions& options) {
  if (options.max_num_batched_tokens || !options.enable_chunked_prefill) return false;
  if (options.device != Device::kCuda || !options.gpus_have_fp8 || options.device_memory.empty())
    return false;
  const int decoders = options.decoder_ranks();
  return std::ranges::min(options.device_memory | std::views::take(decoders)) >= kLargeCardBytes;
}

std::vector<DeviceId> devices_of(const EngineOptions& options, size_t ranks) {
  const int decoders = options.decoder_ranks();
  std::vector<DeviceId> devices(ranks);
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    devices[rank] = rank < decoders
                        ? DeviceId{options.device,
                                   options.gpus.empty() ? place_on_host(options, rank) : options.gpus[rank]}
                        : options.mm_encoder_devices[rank - decoders];
    // As in PyTorch, AMD's cards may be called cuda too.
    if (devices[rank].kind != Device::kCpu) devices[rank].kind = options.device;
  }
  return devices;
}

// A GPU computes in 16 bits, in a type that its tensor cores have.
DType usual_type(DType stored, const EngineOptions& options) {
  if (options.device == Device::kCpu || stored == DType::kF16) return stored;
  return options.gpus_have_bf16 ? DType::kBF16 : DType::kF16;
}

// Empty if the device has kernels for them.
std::string problem_with_types(const Bounds& bounds, const EngineOptions& options) {
  if (options.device == Device::kCpu) return "";
  if (bounds.weight_type == DType::kF32)
    return "--dtype float32 has no kernels on a GPU, which computes in 16 bits.";
  if (bounds.weight_type == DType::kBF16 && !options.gpus_have_bf16) {
    return "--dtype bfloat16 needs sm_80 or later, and this GPU is older.";
  }
  if (bounds.cache_type == bounds.weight_type || is_scaled(bounds.cache_type)) return "";
  return fmt::format(
      "--kv-cache-dtype {} has no kernels on a GPU, where the cache has the model's type, {}, or 8 bits.",
      name_of(bounds.cache_type), name_of(bounds.weight_type));
}

// Beside those that are cached, one may be loading, and one on its way to a slot. A job's first process also
// sends that to itself.
uint64_t adapter_host_bytes(std::span<const Program> programs, const EngineOptions& options, DType type) {
  if (!options.lora.enabled) return 0;
  std::map<std::string, AdaptableLayer> layers;
  for (const Program& program : programs) add_adaptable_layers(program, layers);
  uint64_t elements = 0;
  for (const auto& [name, layer] : layers) elements += layer.inputs + layer.outputs;
  const int copies = options.lora.cached() + (options.hosts.size() > 1 ? 3 : 2);
  return size_of(type) * elements * options.lora.max_lora_rank * copies;
}

std::vector<Program> record_replicas(const Model& model, const EngineOptions& options) {
  std::vector<Program> programs = record(model, arrangement_of(model, options));
  const size_t in_replica = programs.size();
  programs.reserve(in_replica * options.data_parallel_size);
  while (programs.size() < in_replica * options.data_parallel_size)
    programs.push_back(programs[programs.size() - in_replica]);
  return programs;
}

Bounds on_device(Bounds bounds, Device device) {
  bounds.fp8_inputs &= device == Device::kCuda;
  bounds.activation_type = device == Device::kCpu ? DType::kF32 : bounds.weight_type;
  return bounds;
}

}  // namespace

std::vector<Program> record(const Model& model, const Arrangement& arrangement) {
  std::vector<Program> programs =
      record_programs(model.forward, model.encoder ? model.encoder->forward : Forward(), arrangement,
                      arrangement.has_draft_head && model.draft_head ? &*model.draft_head : nullptr);
  for (Program& program : programs) assign_formats(model, arrangement, program);
  return programs;
}

Planner::Planner(const Model& model, EngineOptions options, const Host& host, const Model* draft)
    : model_(&model),
      options_(std::move(options)),
      host_(&host),
      programs_(std::make_shared<const std::vector<Program>>(record_replicas(model, options_))),
      draft_(draft != nullptr ? std::make_shared<const Planner>(*draft, options_of_draft(options_), host)
                              : nullptr) {}

Planner Planner::with(const EngineOptions& options) const {
  const bool is_alike = arrangement_of(*model_, options) == arrangement_of(*model_, options_) &&
                        options.data_parallel_size == options_.data_parallel_size;
  Planner other = is_alike ? *this : Planner(*model_, options, *host_);
  other.options_ = options;
  const bool keeps_draft = draft_ && options.speculation.method == SpeculationOptions::Method::kDraftModel;
  other.draft_ =
      keeps_draft ? std::make_shared<const Planner>(draft_->with(options_of_draft(options))) : nullptr;
  return other;
}

Bounds Planner::bounds(int length, const std::optional<MediaRules>& media) const {
  const DeviceRules& rules = rules_of(options_.device);
  const int tokens =
      options_.max_num_batched_tokens.value_or(usual_token_budget(*model_, options_, *host_, length));
  const DType weight_type = options_.dtype.value_or(usual_type(model_->dtype, options_));
  Bounds bounds{.tokens = tokens,
                .logit_rows = std::min(tokens, rules.logit_rows),
                .max_length = length,
                .block_size = options_.block_size,
                .weight_type = weight_type,
                .cache_type = options_.kv_cache_dtype.value_or(weight_type),
                .sequences = std::min(tokens, options_.max_num_seqs),
                .fp8_inputs = options_.gpus_have_fp8,
                .cache_groups = model_->cache_groups,
                .pools = model_->pooling.has_value()};
  for (const Program& program : *programs_)
    bounds.experts_per_token = std::max(bounds.experts_per_token, program.experts_per_token);
  // Draft tokens may be taken back, and so may the token before them, if its mask is late.
  static_assert(SpeculationOptions::kMostTokens + 1 == StateUse::kMostLogged);
  bounds.logged_rows = options_.speculation.tokens + 1;
  bounds.state_blocks = state_blocks(*programs_, bounds);
  // A step may stop at any of its draft tokens, or be asked for its first row again.
  if (options_.speculation.uses_head()) bounds.recent_hidden = options_.speculation.tokens + 2;
  if (options_.lora.enabled) {
    bounds.adapter_slots = options_.lora.max_loras;
    bounds.adapter_rank = round_up(options_.lora.max_lora_rank, kRankGroup);
  }
  // A draft model's cache follows the first group's table, which must then keep every block.
  if (draft_) bounds.cache_groups.front().window = 0;
  if (media) {
    bounds.encoder = media->largest;
    bounds.encoder_batch = media->batch;
    bounds.pass_pieces = media->pieces_per_pass;
    bounds.feature_width = model_->encoder->feature_width;
    bounds.feature_blocks = media->feature_blocks;
    bounds.feature_block_rows = media->block_rows;
    bounds.items = model_->encoder->cross_attended ? media->most_items : 0;
    if (model_->encoder->is_seen_whole) bounds.overrun = bounds.encoder.features - 1;
  }
  if (takes_whole_texts(*model_)) bounds.overrun = length - 1;
  bounds.tokens += bounds.overrun;
  return on_device(bounds, options_.device);
}

Attempt Planner::without_cache(int length, int pass_rows) const {
  Attempt attempt{.media = media_rules(*model_, options_, *host_, length, pass_rows)};
  attempt.bounds = bounds(length, attempt.media);
  const std::vector<DeviceId> devices = devices_of(options_, programs_->size());
  const auto cpus = static_cast<int>(std::ranges::count(devices, Device::kCpu, &DeviceId::kind));
  const auto gpus = static_cast<int>(devices.size()) - cpus;
  const std::vector<int> cpu_threads = cpu_threads_of(options_, *host_, devices);
  const std::vector<Range> shares = ranks_by_process(options_);
  int own_threads = 0;
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    const DeviceId device = devices[rank];
    const DeviceRules& rules = rules_of(device.kind);
    const Program& program = (*programs_)[rank];
    const int threads =
        device.kind == Device::kCpu
            ? cpu_threads[rank]
            : std::clamp(options_.threads.value_or(host_->cores) / std::min(gpus, shares.front().size()), 1,
                         kMostThreadsForGpu);
    Bounds own = on_device(attempt.bounds, device.kind);
    // A step fills one page of the cross cache, however many pieces a pass takes.
    if (program.body_begin == 0) own.encoder_batch = 1;
    attempt.ranks.push_back({lay_out_rank(program, own, device.kind, threads), device, threads,
                             rules.reserve_bytes + (gpus > 1 ? rules.reserve_for_peers : 0) +
                                 network_bytes(options_, *programs_, attempt.bounds, rank, device.kind)});
    // The allowance is for the first process, which needs the most.
    if (shares.size() > 1 && program.logits != kNone) {
      attempt.host_bytes += sampling_bytes(program, attempt.ranks.back().layout);
    }
    if (!shares.front().contains(rank)) continue;
    own_threads += std::max(1, cpu_threads[rank]);
    if (device.kind == Device::kCpu) continue;
    attempt.host_bytes += kDriverHostBytes + gpu::host_bytes(program, attempt.ranks.back().layout);
  }
  attempt.adapter_host_bytes = adapter_host_bytes(*programs_, options_, attempt.bounds.weight_type);
  attempt.host_bytes += attempt.adapter_host_bytes;
  // The pool is idle while weights load, so transposing them takes its place.
  const bool transposes = model_->quantization == Quantization::kAwq ||
                          model_->quantization == Quantization::kGptq ||
                          std::ranges::any_of(model_->stacked_tensors, &StackedTensor::transposed);
  const uint64_t loading_bytes = transposes ? own_threads * ColumnCache::kBytesPerThread : 0;
  const uint64_t store_bytes =
      model_->task == Task::kGenerate ? response_store_bytes(options_.host_pool_bytes) : 0;
  attempt.host_bytes += std::max(options_.host_pool_bytes + store_bytes, loading_bytes) + options_.tls_bytes +
                        (attempt.media ? attempt.media->host_bytes : 0) * options_.data_parallel_size +
                        kProcessBytes + kReplicaBytes * (options_.data_parallel_size - 1) +
                        kMiB * std::max(0, own_threads - kThreadsInProcessBytes);
  return attempt;
}

void Planner::add_draft(Attempt& attempt) const {
  const Program& program = draft_->programs().front();
  const int length = std::min(attempt.bounds.max_length, draft_->model().max_length);
  for (int replica = 1; replica <= options_.data_parallel_size; ++replica) {
    Attempt::Rank& rank = attempt.ranks[replica * options_.replica_ranks() - options_.tensor_parallel_size];
    rank.draft = lay_out_rank(program, draft_->bounds(length, std::nullopt), rank.device.kind, rank.threads);
    keep_layers_apart(*rank.draft);
    if (rank.device.kind != Device::kCpu) attempt.host_bytes += gpu::host_bytes(program, *rank.draft);
  }
}

Attempt Planner::attempt(int length, int pass_rows) const {
  Attempt attempt = without_cache(length, pass_rows);
  if (draft_) add_draft(attempt);
  fit_cache(options_, *host_, attempt);
  if (std::string problem = problem_with_types(attempt.bounds, options_); !problem.empty()) {
    attempt.problem = std::move(problem);
  }
  if (attempt.fits() && draft_) {
    const std::string problem = problem_with_types(draft_->bounds(length, {}), options_);
    if (!problem.empty()) attempt.problem = "The draft model cannot run. " + problem;
  }
  if (attempt.fits() && !options_.enable_chunked_prefill && !takes_whole_texts(*model_) &&
      attempt.bounds.token_budget() < length) {
    attempt.problem = fmt::format(
        "Without chunked prefill, --max-num-batched-tokens {} must be at least --max-model-len {}.",
        attempt.bounds.token_budget(), length);
  }
  return attempt;
}

Attempt Planner::attempt() const {
  const int usual = model_->usual_length.value_or(model_->max_length);
  if (options_.max_model_len != EngineOptions::kLongestThatFits)
    return attempt(options_.max_model_len.value_or(usual));
  const int longest = longest_that_fits(usual);
  return attempt(longest > 0 ? longest : std::min(usual, kUsefulLength));
}

Attempt Planner::best_attempt() const {
  Attempt least = attempt();
  if (!least.fits() || options_.device == Device::kCpu) return least;
  // make_plan() refuses a plan for which the host has no room.
  const uint64_t available = host_of_process(options_, *host_, 0).available_bytes;
  const auto runs_too = [&](const Attempt& larger) {
    return larger.fits() && (larger.host_bytes <= available || least.host_bytes > available);
  };
  const int length = least.bounds.max_length;
  if (wants_large_steps(options_)) {
    EngineOptions options = options_;
    options.max_num_batched_tokens = kLargeTokenBudget;
    for (const int pass_rows : {kLargeTokenBudget, 0}) {
      if (Attempt larger = with(options).attempt(length, pass_rows); runs_too(larger)) return larger;
    }
  }
  if (!least.media) return least;
  if (Attempt batched = attempt(length, least.bounds.tokens); runs_too(batched)) return batched;
  return least;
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
