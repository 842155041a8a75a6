#include "engine/engine.h"

#include <map>
#include <mutex>
#include <ranges>

#include <deque>
#include "backend/adapter_slots.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/adapter.h"
#include "engine/check_request.h"
#include "engine/probes.h"
#include "engine/replica.h"
#include "engine/router.h"
#include "engine/runner_loader.h"
#include "plan/speculation.h"
#include "ranks/gpu_check.h"
#include "ranks/job/start_up.h"
#include "ranks/load/open_weights.h"
#include "ranks/self_check.h"

namespace tenon {
namespace {

std::optional<MediaSpec> planned_spec(const Model& model, const Plan& plan) {
  if (!model.encoder) return std::nullopt;
  MediaSpec spec = model.encoder->spec;
  if (spec.has_any_size() && plan.media) spec.max_tiles = plan.media->largest.features;
  return spec;
}

int max_videos(const Model& model, const EngineOptions& options) {
  constexpr int kUsualVideos = 16;
  if (!model.encoder || model.encoder->spec.video_frames == 0) return 0;
  const auto stated = options.limit_mm_per_prompt.find("video");
  return stated == options.limit_mm_per_prompt.end() ? kUsualVideos : stated->second;
}

std::optional<Pooling> planned_pooling(const Model& model, const Plan& plan) {
  std::optional<Pooling> pooling = model.pooling;
  if (pooling) pooling->width = plan.report.pooling->width;
  return pooling;
}

EngineLimits limits_of(const Model& model, const Plan& plan, const EngineOptions& options) {
  return {.vocab_size = model.vocab_size,
          .max_model_len = plan.bounds.max_length,
          .max_logprobs = options.max_logprobs,
          .priorities = options.scheduling_policy == SchedulingPolicy::kPriority,
          .input_vocab_size = model.vocab_size + model.input_only_tokens,
          .task = model.task,
          .media = planned_spec(model, plan),
          .max_media_items = plan.report.media ? plan.report.media->items_per_prompt : 0,
          .max_videos = max_videos(model, options),
          .max_decoding_bytes = options.media_pool_bytes,
          .pooling = planned_pooling(model, plan),
          .alignment = usable_alignment(model, options)};
}

// The CPU's, which beside GPUs still sample some rows.
const cpu::Kernels& checked_kernels(std::span<const Plan> plans, const EngineOptions& options) {
  const cpu::Kernels& kernels = choose_kernels(plans.front());
  check_gpus(plans, options, kernels);
  return kernels;
}

// Its arguments must outlive it.
AdapterBase base_for_adapters(const std::filesystem::path& folder, const EngineOptions& options,
                              const Model& model, const Plan& plan) {
  if (!options.lora.enabled) return {};
  std::map<std::string, AdaptableLayer> layers;
  for (const Plan::Rank& rank : plan.ranks) add_adaptable_layers(rank.program, layers);
  AdapterBase base{
      .aliases = model.aliases, .dtype = plan.bounds.weight_type, .most_rank = options.lora.max_lora_rank};
  std::ranges::move(layers | std::views::values, std::back_inserter(base.layers));
  if (options.load_format != LoadFormat::kDummy)
    base.open_weights = [folder, &options, &model, &plan] {
      return open_weights(folder, options, model, plan);
    };
  return base;
}

}  // namespace

// The replicas, and what they have in common: the model, its adapters, the ids of requests, and sleep.
class Engine::Core {
 public:
  Core(const std::filesystem::path& folder, const EngineOptions& options, const EngineHooks& hooks)
      : folder_(folder),
        options_(options),
        model_(open_model(folder, options)),
        draft_(read_draft(options)),
        plans_(plan_replicas(model_, options, this_host(), draft_)),
        report_(plans_.front().report),
        limits_(limits_of(model_, plans_.front(), options)),
        adapter_base_(base_for_adapters(folder, options_, model_, plans_.front())),
        adapter_cache_(std::make_shared<AdapterCache>(options.lora.cached())),
        kernels_(checked_kernels(plans_, options)),
        loader_(folder, options_, model_, draft_, plans_, kernels_),
        router_(options.data_parallel_size, options.enable_prefix_caching ? report_.kv_cache_tokens : 0,
                model_.task == Task::kTranscribe ? plans_.front().bounds.encoder.features : 0) {
    for (const Plan& plan : plans_)
      replicas_.emplace_back(plan, options.stall_timeout_seconds, hooks.on_step);
    load(hooks.on_loading);
    report_.kernels = loader_.kernel_reports();
    job_listener_ = listen_to_job();
    proceed();
  }

  // What a request leaves behind may call resume(), so no replica goes until all have stopped.
  ~Core() { std::ranges::for_each(replicas_, &Replica::stop); }
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  const EngineLimits& limits() const { return limits_; }

  std::shared_ptr<const Adapter> load_adapter(const std::filesystem::path& folder) const {
    if (!options_.lora.enabled) throw UsageError("the adapter in {} needs --enable-lora", folder.string());
    return Adapter::load(folder, adapter_base_, adapter_cache_);
  }

  std::vector<RequestId> submit(std::vector<Request> requests) {
    for (const Request& request : requests) {
      TENON_ASSERT(!request.adapter || request.adapter->is_kept_in(*adapter_cache_));
      check_request(request, limits_);
    }
    std::vector<RequestId> ids;
    std::vector<Replica::Requests> routed(replicas_.size());
    const std::lock_guard lock(routing_mutex_);
    for (Request& request : requests) {
      Replica::Requests& chosen = routed[router_.route(request)];
      chosen.emplace_back(ids.emplace_back(next_id_++), std::move(request));
    }
    for (size_t replica = 0; replica < routed.size(); ++replica) {
      if (!routed[replica].empty()) replicas_[replica].submit(std::move(routed[replica]));
    }
    return ids;
  }

  void cancel(RequestId id) {
    for (Replica& replica : replicas_) replica.cancel(id);
  }

  void resume() { std::ranges::for_each(replicas_, &Replica::resume); }

  void reset_prefix_cache() {
    const std::lock_guard lock(routing_mutex_);
    router_.forget_prefixes();
    std::ranges::for_each(replicas_, &Replica::forget_prefixes);
  }

  void sleep(OpenWork open_work, bool unloads) {
    if (unloads && !options_.enable_sleep_mode)
      throw UsageError("to return its memory in sleep, the engine needs --enable-sleep-mode");
    const auto control = take_control();
    halt(open_work);
    sleeping_ = true;
    if (unloads) unload();
  }

  void wake_up() {
    const auto control = take_control();
    if (!sleeping_) return;
    try {
      if (!is_loaded_) load();
    } catch (const ModelError& error) {
      note_no_weights(error);
    }
    sleeping_ = false;
    proceed();
  }

  void reload_weights(const std::filesystem::path& folder) {
    const auto control = take_control();
    loader_.choose(folder.empty() ? folder_ : folder);
    halt(OpenWork::kWait);
    // The plan has room for one copy.
    unload();
    if (sleeping_) return;
    try {
      load();
    } catch (const std::exception& error) {
      note_no_weights(error);
      proceed();
      throw;
    }
    proceed();
  }

  std::vector<EngineStats> replica_stats() const {
    std::vector<EngineStats> stats;
    std::ranges::transform(replicas_, std::back_inserter(stats), &Replica::stats);
    return stats;
  }

  bool healthy() const { return runs() && !lacks_weights_; }
  bool stalled() const { return std::ranges::any_of(replicas_, &Replica::is_stalled); }

  const PlanReport& plan() const { return report_; }
  std::string_view kernels() const {
    const Device device = plans_.front().ranks.front().device.kind;
    return device == Device::kCpu ? kernels_.name : device == Device::kCuda ? "CUDA" : "ROCm";
  }

 private:
  bool has_failed() const { return job_failed_ || std::ranges::any_of(replicas_, &Replica::has_failed); }
  bool runs() const { return !has_failed() && !stalled(); }

  std::unique_lock<std::mutex> take_control() {
    if (job_of(options_) != nullptr)
      throw UsageError("an engine of several processes cannot sleep or reload its weights");
    if (!runs()) throw Error("the engine has failed or stalled");
    return std::unique_lock(control_mutex_);
  }

  // One id divides the requests for every replica, so that no call's sequences fall on both sides.
  void halt(OpenWork open_work) {
    std::unique_lock lock(routing_mutex_);
    for (Replica& replica : replicas_) replica.start_halting(open_work, next_id_);
    lock.unlock();
    std::ranges::for_each(replicas_, &Replica::wait_until_halted);
    if (!has_failed()) return;
    // Or the requests that the other replicas hold would never end.
    proceed();
    throw Error("the engine has failed");
  }

  void proceed() {
    for (Replica& replica : replicas_) replica.proceed(no_weights_);
  }

  // Either every replica gets its runner, or none does.
  void load(const CountedWeights::Listener& on_loading = {}) {
    std::vector<Runner::Hooks> hooks;
    std::ranges::transform(replicas_, std::back_inserter(hooks), &Replica::runner_hooks);
    for (size_t replica = 0; std::unique_ptr<Runner>& runner : loader_.load(hooks, on_loading))
      replicas_[replica++].load(std::move(runner));
    is_loaded_ = true;
    lacks_weights_ = false;
  }

  void unload() {
    std::ranges::for_each(replicas_, &Replica::unload);
    is_loaded_ = false;
  }

  void note_no_weights(const std::exception& error) {
    no_weights_ = fmt::format("the engine has no weights, and needs reload_weights: {}", error.what());
    lacks_weights_ = true;
    log::warning("{}", no_weights_);
  }

  // When a job fails, the replicas' threads stay wherever they were waiting.
  Job::Lease listen_to_job() {
    Job* job = job_of(options_);
    if (job == nullptr) return nullptr;
    return job->on_failure([this](const std::string& why) {
      job_failed_ = true;
      for (Replica& replica : replicas_) replica.end_all("the job has failed: " + why);
    });
  }

  const std::filesystem::path folder_;
  const EngineOptions options_;
  const Model model_;
  const std::optional<Model> draft_;
  const std::vector<Plan> plans_;
  PlanReport report_;  // it gains the kernels before any request comes
  const EngineLimits limits_;
  const AdapterBase adapter_base_;
  const std::shared_ptr<AdapterCache> adapter_cache_;
  const cpu::Kernels& kernels_;
  std::atomic<bool> job_failed_ = false;
  std::atomic<bool> lacks_weights_ = false;

  // Whoever holds this may halt the replicas, and then has their runners and these.
  std::mutex control_mutex_;
  RunnerLoader loader_;
  bool sleeping_ = false;
  bool is_loaded_ = false;
  std::string no_weights_;  // why, if it is awake and not loaded

  std::mutex routing_mutex_;
  Router router_;
  RequestId next_id_ = 1;

  std::deque<Replica> replicas_;
  Job::Lease job_listener_;
};

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options, const EngineHooks& hooks)
    : core_(std::make_unique<Core>(folder, options, hooks)) {}

Engine::~Engine() = default;

const EngineLimits& Engine::limits() const { return core_->limits(); }

std::vector<RequestId> Engine::submit(std::vector<Request> requests) {
  return core_->submit(std::move(requests));
}

std::shared_ptr<const Adapter> Engine::load_adapter(const std::filesystem::path& folder) {
  return core_->load_adapter(folder);
}

void Engine::cancel(RequestId id) { core_->cancel(id); }

void Engine::reset_prefix_cache() { core_->reset_prefix_cache(); }

void Engine::sleep(OpenWork open_work, bool unloads) { core_->sleep(open_work, unloads); }

void Engine::wake_up() { core_->wake_up(); }

void Engine::reload_weights(const std::filesystem::path& folder) { core_->reload_weights(folder); }

EngineStats Engine::stats() const {
  EngineStats total;
  for (const EngineStats& replica : replica_stats()) total.add(replica);
  return total;
}

std::vector<EngineStats> Engine::replica_stats() const { return core_->replica_stats(); }

bool Engine::healthy() const { return core_->healthy(); }

bool Engine::stalled() const { return core_->stalled(); }

const PlanReport& Engine::plan() const { return core_->plan(); }

void Engine::resume() { core_->resume(); }

std::string_view Engine::kernels() const { return core_->kernels(); }

}  // namespace tenon
