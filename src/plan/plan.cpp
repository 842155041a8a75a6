#include "plan/plan.h"

#include <fmt/ranges.h>

#include "backend/gpu/fusion.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/machine.h"
#include "comm/job/job.h"
#include "plan/advice.h"
#include "plan/check_options.h"
#include "plan/processes.h"
#include "plan/rank_layout.h"
#include "plan/speculation.h"
#include "plan/traffic.h"
#include "plan/weight_formats.h"

namespace tenon {
namespace {

std::string device_name(DeviceId device) {
  if (device.kind == Device::kCpu) return "cpu";
  return fmt::format("{}:{}", device.kind == Device::kCuda ? "cuda" : "rocm", device.index);
}

std::string role_of(const Program& program) {
  if (program.body_begin == 0) return "decoder";
  return program.body_begin == std::ssize(program.ops) ? "encoder" : "both";
}

void add_draft(const RankLayout& draft, PlanReport::Rank& rank) {
  rank.draft_bytes = draft.total_bytes();
  rank.weights_bytes += draft.weights_bytes;
  rank.kv_cache_bytes += draft.cache_bytes;
  rank.activation_bytes += draft.arena_bytes;
  rank.live_activation_bytes += draft.live_bytes;
  rank.kv_bytes_per_token += token_bytes(draft);
}

std::vector<PlanReport::Rank> report_ranks(const Planner& planner, const Attempt& attempt) {
  std::vector<PlanReport::Rank> ranks;
  ranks.reserve(attempt.ranks.size());
  for (const Attempt::Rank& rank : attempt.ranks) {
    const Program& program = planner.programs()[ranks.size()];
    const RankLayout& layout = rank.layout;
    ranks.push_back({.device = device_name(rank.device),
                     .role = role_of(program),
                     .stage = program.seat.stage,
                     .threads = rank.device.kind == Device::kCpu ? rank.threads : 0,
                     .budget_bytes = rank.budget_bytes,
                     .weights_bytes = layout.weights_bytes + layout.adapter_bytes(),
                     .kv_cache_bytes = layout.cache_bytes,
                     .activation_bytes = layout.arena_bytes + layout.recent_hidden_bytes,
                     .encoder_cache_bytes = layout.encoder_cache_bytes,
                     .reserve_bytes = rank.reserve_bytes,
                     .total_bytes = rank.total_bytes(),
                     .live_activation_bytes = layout.live_bytes + layout.recent_hidden_bytes,
                     .kv_bytes_per_token = token_bytes(layout),
                     .adapter_bytes = layout.adapter_bytes()});
    if (rank.draft) add_draft(*rank.draft, ranks.back());
  }
  const std::vector<Range> shares = ranks_by_process(planner.options());
  const auto in_replica = static_cast<int>(planner.replica_programs().size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    ranks[rank].process = process_of(shares, rank);
    ranks[rank].replica = rank / in_replica;
  }
  return ranks;
}

std::optional<PlanReport::Media> report_media(const Planner& planner, const Attempt& attempt) {
  if (!attempt.media) return std::nullopt;
  const int pages = attempt.pages;
  const int items = attempt.media->most_items;
  const bool any_size = planner.model().encoder->spec.has_any_size();
  return PlanReport::Media{
      .modality = std::string(planner.model().encoder->spec.modality()),
      .mode = planner.options().mm_encoder_tp_mode,
      .items_per_prompt = pages > 0 ? std::min(items, pages) : items,
      .encoder_cache_pieces = attempt.media->cached_pieces(),
      .cross_cache_pieces = pages,
      .pieces_per_pass = attempt.media->pieces_per_pass,
      .max_piece_tokens = any_size ? attempt.media->largest.features : 0,
      .encoder_cache_tokens = any_size ? attempt.media->feature_blocks * attempt.media->block_rows : 0};
}

const Attempt::Rank& rank_with_draft(const Attempt& attempt) {
  return *std::ranges::find_if(attempt.ranks,
                               [](const Attempt::Rank& rank) { return rank.draft.has_value(); });
}

// The arena is shared with the model, so its activations are only the recent hidden states.
PlanReport::Speculation report_head(const Planner& planner, const Attempt& attempt) {
  const SpeculationOptions& options = planner.options().speculation;
  const bool is_mtp = options.method == SpeculationOptions::Method::kMtp;
  PlanReport::Speculation head{is_mtp ? "mtp" : "eagle3", options.tokens, is_mtp ? "MTP" : "EAGLE-3",
                               arrangement_of(planner.model(), planner.options()).draft_quantization};
  for (size_t rank = 0; rank < planner.replica_programs().size(); ++rank) {
    const Program& program = planner.programs()[rank];
    const RankLayout& layout = attempt.ranks[rank].layout;
    if (program.hidden_width == 0) continue;
    for (WeightId id = 0; id < std::ssize(program.weights); ++id) {
      const Weight& weight = program.weights[id];
      if (!weight.in_draft_head) continue;
      head.weights_bytes += weight_bytes(layout, id);
      if (is_stored_quantized(planner.model(), weight.of_expert(0)))
        head.quantization = planner.quantization();
    }
    // Its layer is recorded last.
    head.kv_cache_bytes += (layout.caches.back().page.bytes() + layout.hidden_row_bytes) * attempt.blocks;
    head.activation_bytes += layout.recent_hidden_bytes;
  }
  return head;
}

std::optional<PlanReport::Speculation> report_speculation(const Planner& planner, const Attempt& attempt) {
  const SpeculationOptions& options = planner.options().speculation;
  if (options.method == SpeculationOptions::Method::kOff) return std::nullopt;
  if (options.uses_head()) return report_head(planner, attempt);
  const Planner* draft = planner.draft();
  if (draft == nullptr) return PlanReport::Speculation{"ngram", options.tokens};
  const RankLayout& layout = *rank_with_draft(attempt).draft;
  return PlanReport::Speculation{.method = "draft_model",
                                 .tokens = options.tokens,
                                 .architecture = draft->model().architecture,
                                 .quantization = draft->quantization(),
                                 .weights_bytes = layout.weights_bytes,
                                 .kv_cache_bytes = layout.cache_bytes,
                                 .activation_bytes = layout.arena_bytes};
}

std::optional<PlanReport::State> report_state(const Planner& planner, const Attempt& attempt) {
  const int blocks = attempt.bounds.state_blocks;
  if (blocks == 0) return std::nullopt;
  PlanReport::State state{.sequences = attempt.usable_blocks / (blocks + 1)};
  for (const Attempt::Rank& rank : std::span(attempt.ranks).first(planner.replica_programs().size()))
    state.bytes += rank.layout.block_bytes * blocks;
  return state;
}

std::optional<PlanReport::Lora> report_lora(const LoraOptions& options, const Attempt& attempt) {
  if (!options.enabled) return std::nullopt;
  return PlanReport::Lora{options.max_loras, options.max_lora_rank, options.cached(),
                          attempt.adapter_host_bytes};
}

std::optional<PlanReport::Pooled> report_pooling(const Planner& planner, const Attempt& attempt) {
  const std::optional<Pooling>& pooling = planner.model().pooling;
  if (!pooling) return std::nullopt;
  const Program& last = *std::ranges::find_if(planner.programs(),
                                              [](const Program& program) { return program.logits != kNone; });
  return PlanReport::Pooled{.method = std::string(name_of(pooling->method)),
                            .classifies = pooling->output == Pooling::Output::kClasses,
                            .width = pooling->subtracts_first_label ? 1 : last.tensors[last.logits].width,
                            .has_cache = attempt.bounds.sequence_blocks() > 0};
}

bool has_fp8_inputs(const Planner& planner, const Attempt& attempt) {
  for (size_t rank = 0; rank < attempt.ranks.size(); ++rank) {
    const Program& program = planner.programs()[rank];
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      if (gpu::has_fp8_inputs(program, op, attempt.ranks[rank].layout.bounds)) return true;
    }
  }
  return false;
}

std::vector<std::string> notes_on(const Planner& planner, const Attempt& attempt) {
  const Bounds& bounds = attempt.bounds;
  std::vector<std::string> notes;
  if (planner.model().pooling) notes = planner.model().pooling->notes;
  if (const EngineOptions& options = planner.options();
      planner.model().text_encoder &&
      (options.kv_cache_dtype || options.num_gpu_blocks_override || options.kv_cache_memory_bytes)) {
    notes.emplace_back("An encoder has no KV cache, so the flags for its type and size change nothing.");
  }
  if (planner.options().device != Device::kCpu) {
    notes.emplace_back("The reserve, for the driver and graphs, is an estimate.");
  }
  if (has_fp8_inputs(planner, attempt)) {
    notes.emplace_back(
        "Products with FP8 weights round their inputs to FP8; --no-device-fp8 keeps them in 16 bits.");
  }
  if (const DType stored = planner.model().dtype; !planner.options().dtype && bounds.weight_type != stored) {
    notes.push_back(fmt::format(
        "The checkpoint is {}, and runs in {}, since {}.", name_of(stored), name_of(bounds.weight_type),
        stored == DType::kF32 ? "a GPU computes in 16 bits" : "this GPU has no bfloat16"));
  }
  return notes;
}

PlanReport report_on(const Planner& planner, const Attempt& attempt) {
  const Bounds& bounds = attempt.bounds;
  return {.fits = attempt.fits(),
          .problem = attempt.problem,
          .architecture = planner.model().architecture,
          .dtype = bounds.weight_type,
          .kv_cache_dtype = bounds.cache_type,
          .quantization = planner.quantization(),
          .tensor_parallel_size = planner.options().tensor_parallel_size,
          .pipeline_parallel_size = planner.options().pipeline_parallel_size,
          .data_parallel_size = planner.options().data_parallel_size,
          .max_model_len = bounds.max_length,
          .max_num_batched_tokens = bounds.token_budget(),
          .short_cache_tokens =
              int64_t{attempt.usable_blocks} / std::ssize(bounds.cache_groups) * planner.options().block_size,
          .kv_cache_tokens = attempt.cache_tokens,
          .host_bytes = attempt.host_bytes,
          .ranks = report_ranks(planner, attempt),
          .media = report_media(planner, attempt),
          .traffic = traffic_of(planner.replica_programs(), bounds, planner.options()),
          .notes = notes_on(planner, attempt),
          .suggestions = suggest(planner, attempt),
          .hosts = planner.options().hosts,
          .network = network_of(planner.programs(), bounds, planner.options()),
          .speculation = report_speculation(planner, attempt),
          .fp8_inputs = has_fp8_inputs(planner, attempt),
          .state = report_state(planner, attempt),
          .lora = report_lora(planner.options().lora, attempt),
          .pooling = report_pooling(planner, attempt)};
}

std::shared_ptr<const Plan> plan_of_draft(const Planner& draft, const Attempt& attempt,
                                          const Attempt::Rank& rank) {
  const Bounds& bounds = rank.draft->bounds;
  Plan plan{.bounds = bounds, .blocks = attempt.blocks};
  plan.ranks.push_back({draft.programs().front(), *rank.draft, rank.threads, rank.device});
  // Its graphs come out of the same reserve.
  plan.report.ranks.push_back({.reserve_bytes = rank.reserve_bytes});
  return std::make_shared<const Plan>(std::move(plan));
}

Plan plan_of_replica(const Planner& planner, const Attempt& attempt, int replica) {
  Plan plan{.bounds = attempt.bounds,
            .blocks = attempt.blocks,
            .pages = attempt.pages,
            .media = attempt.media,
            .speculation = planner.options().speculation,
            .replica = replica};
  size_t index = replica * planner.replica_programs().size();
  for (const Program& program : planner.replica_programs()) {
    const Attempt::Rank& rank = attempt.ranks[index++];
    plan.ranks.push_back({program, rank.layout, rank.threads, rank.device});
    if (rank.draft) plan.draft = plan_of_draft(*planner.draft(), attempt, rank);
  }
  return plan;
}

void note_a_costly_draft(Plan& plan) {
  if (!plan.draft && !plan.speculation.uses_head()) return;
  if (const float cost = cost_of_draft(plan); cost + RowPrices(plan).at(1) >= kHighestDraftCost) {
    plan.report.notes.push_back(fmt::format(
        "A step of the draft {} would take {:.0f}% of the time of the model's, which cannot pay, so it "
        "will draft nothing. {}, or use the method ngram.",
        plan.draft ? "model" : "head", 100 * cost, plan.draft ? "Name a smaller draft" : "Quantize it"));
  }
}

std::vector<Plan> first_plans(const Model& model, const EngineOptions& options, const Host& host,
                              const std::optional<Model>& draft, int count) {
  check_options(options, model, draft);
  Planner planner(model, with_usual_drafts(options, model), host, draft ? &*draft : nullptr);
  Attempt attempt = planner.best_attempt();
  // Draft tokens make a recurrent state larger, and those that nobody asked for must not stop a start.
  if (options.speculation_is_open && !attempt.fits()) {
    Planner plain = planner.with(options);
    if (Attempt without = plain.best_attempt(); without.fits()) {
      planner = std::move(plain);
      attempt = std::move(without);
    }
  }
  std::vector<Plan> plans;
  plans.reserve(count);
  for (int replica = 0; replica < count; ++replica)
    plans.push_back(plan_of_replica(planner, attempt, replica));
  plans.front().report = report_on(planner, attempt);
  note_a_costly_draft(plans.front());
  for (Plan& plan : std::span(plans).subspan(1)) plan.report = plans.front().report;
  return plans;
}

// --device-memory may describe a larger machine than this one.
void require_host_memory(const PlanReport& report, const EngineOptions& options, const Host& host) {
  for (int process = 0; process < std::max<int>(1, static_cast<int>(options.hosts.size())); ++process) {
    uint64_t needed = process == 0 ? report.host_bytes : 0;
    for (const PlanReport::Rank& rank : report.ranks) {
      if (rank.process == process && rank.threads > 0) needed += rank.total_bytes - rank.reserve_bytes;
    }
    if (const uint64_t available = host_of_process(options, host, process).available_bytes;
        needed > available) {
      throw UsageError("the plan takes {}, and {} has {} available; {}", format_bytes(needed),
                       options.hosts.empty() ? "this machine" : options.hosts[process],
                       format_bytes(available),
                       options.device == Device::kCpu ? "lower --device-memory or leave it out"
                                                      : "lower --host-pool-bytes or --media-pool-bytes");
    }
  }
}

}  // namespace

// A job's processes must all arrive at one plan, so each goes by what they told one another.
Host this_host() {
  const Job* job = Job::current();
  if (job == nullptr) return {total_memory(), usable_cores(), available_memory()};
  std::vector<Host> processes;
  for (const auto& [name, memory, available, cores, processor_set] : job->members()) {
    processes.push_back({memory, cores, available, {}, processor_set});
  }
  Host first = processes.front();
  first.processes = std::move(processes);
  return first;
}

Range Plan::own(Range all) const {
  const auto within = [&](int rank) { return std::clamp(rank - in_report().begin, 0, in_report().size()); };
  return {within(all.begin), within(all.end)};
}

Plan try_plan(const Model& model, const EngineOptions& options, const Host& host,
              const std::optional<Model>& draft) {
  return std::move(first_plans(model, options, host, draft, 1).front());
}

std::vector<Plan> plan_replicas(const Model& model, const EngineOptions& options, const Host& host,
                                const std::optional<Model>& draft) {
  std::vector<Plan> plans = first_plans(model, options, host, draft, options.data_parallel_size);
  const PlanReport& report = plans.front().report;
  if (!report.fits) throw UsageError("{}", refusal_of(report));
  require_host_memory(report, options, host);
  return plans;
}

Plan make_plan(const Model& model, const EngineOptions& options, const Host& host,
               const std::optional<Model>& draft) {
  return std::move(plan_replicas(model, options, host, draft).front());
}

std::string refusal_of(const PlanReport& report) {
  std::vector<std::string> ways;
  ways.reserve(report.suggestions.size());
  for (const PlanReport::Suggestion& suggestion : report.suggestions) {
    ways.push_back(fmt::format("{} ({})", fmt::join(suggestion.flags, " "), suggestion.reason));
  }
  if (ways.empty()) return report.problem;
  return fmt::format("{} It fits with: {}", report.problem, fmt::join(ways, ", or "));
}

}  // namespace tenon
