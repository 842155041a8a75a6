#include "engine/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include <ranges>
#include "backend/adapter_slots.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/adapter.h"
#include "engine/check_request.h"
#include "engine/open_requests.h"
#include "engine/runner.h"
#include "engine/watchdog.h"
#include "plan/processes.h"
#include "plan/speculation.h"
#include "ranks/draft_ranks.h"
#include "ranks/gpu_check.h"
#include "ranks/job/start_up.h"
#include "ranks/load/counted_weights.h"
#include "ranks/load/open_weights.h"
#include "ranks/open_ranks.h"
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
          .pooling = planned_pooling(model, plan)};
}

// The CPU's, which beside GPUs still sample some rows.
const cpu::Kernels& checked_kernels(const Plan& plan, const EngineOptions& options) {
  const cpu::Kernels& kernels = choose_kernels(plan);
  check_gpus(plan, options, kernels, ranks_by_process(options).front());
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

// Null for an engine that has all of its ranks in this process.
Job* job_of(const EngineOptions& options) { return options.hosts.size() > 1 ? Job::current() : nullptr; }

}  // namespace

// The runner on its own thread, the mailbox through which other threads reach it, and its watchdog.
class Engine::Core {
 public:
  Core(const std::filesystem::path& folder, const EngineOptions& options, EngineHooks hooks)
      : on_step_(std::move(hooks.on_step)),
        options_(options),
        model_(open_model(folder, options)),
        draft_(read_draft(options)),
        plan_(make_plan(model_, options, this_host(), draft_)),
        limits_(limits_of(model_, plan_, options)),
        adapter_base_(base_for_adapters(folder, options_, model_, plan_)),
        adapter_cache_(std::make_shared<AdapterCache>(options.lora.cached())),
        kernels_(checked_kernels(plan_, options)),
        runner_(make_runner(folder, hooks.on_loading)),
        watchdog_(
            plan_, options.stall_timeout_seconds, [this] { return watched(); },
            [this, seconds = options.stall_timeout_seconds](bool first) { on_stall(seconds, first); }),
        job_listener_(listen_to_job()),
        thread_([this] { loop(); }) {}

  ~Core() {
    post([](Mail& mail) { mail.stop = true; });
    thread_.join();
  }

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
    post([&](Mail& mail) {
      for (Request& request : requests) {
        open_.open(ids.emplace_back(next_id_++), request);
        mail.requests.emplace_back(ids.back(), std::move(request));
      }
    });
    return ids;
  }

  void cancel(RequestId id) {
    post([id](Mail& mail) { mail.cancels.push_back(id); });
  }

  void resume() {
    post([](Mail& mail) { mail.resume = true; });
  }

  EngineStats stats() const {
    const std::lock_guard lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting += static_cast<int>(mail_.requests.size());
    return stats;
  }

  bool healthy() const { return !failed_ && !job_failed_ && !stalled(); }
  bool stalled() const { return watchdog_.stalled(); }

  const PlanReport& plan() const { return plan_.report; }
  std::string_view kernels() const {
    const Device device = plan_.ranks.front().device.kind;
    return device == Device::kCpu ? kernels_.name : device == Device::kCuda ? "CUDA" : "ROCm";
  }

 private:
  struct Mail {
    std::vector<std::pair<RequestId, Request>> requests;
    std::vector<RequestId> cancels;
    bool wake = false;
    bool resume = false;
    bool stop = false;

    bool empty() const { return requests.empty() && cancels.empty() && !wake && !resume && !stop; }
  };

  template <typename Write>
  void post(const Write& write) {
    const std::lock_guard lock(mutex_);
    write(mail_);
    has_work_ = true;
    posted_.notify_one();
  }

  Mail collect() {
    std::unique_lock lock(mutex_);
    has_work_ = busy_ || !mail_.empty();
    posted_.wait(lock, [this] { return busy_ || !mail_.empty(); });
    stats_.waiting += static_cast<int>(mail_.requests.size());
    return std::exchange(mail_, {});
  }

  std::unique_ptr<Ranks> load(const std::filesystem::path& folder,
                              const CountedWeights::Listener& on_loading) {
    const std::unique_ptr<WeightSource> weights = open_weights(folder, options_, model_, plan_);
    if (Job* job = job_of(options_)) {
      return lead_ranks(*job, folder, options_, plan_, *weights, kernels_, on_loading);
    }
    return open_ranks(plan_, options_, CountedWeights(*weights, plan_, on_loading), kernels_);
  }

  Runner make_runner(const std::filesystem::path& folder, const CountedWeights::Listener& on_loading) {
    // First, so that a fault in the draft's files shows before a long load.
    const EngineOptions of_draft = options_of_draft(options_);
    const std::unique_ptr<WeightSource> draft_weights =
        draft_ ? open_weights(options_.speculation.folder, of_draft, *draft_, *plan_.draft) : nullptr;
    std::unique_ptr<Ranks> ranks = load(folder, on_loading);
    plan_.report.kernels = ranks->kernel_reports();
    std::unique_ptr<Ranks> draft;
    if (draft_) {
      const CountedWeights counted(*draft_weights, *plan_.draft, on_loading);
      draft = open_draft_ranks(*plan_.draft, of_draft, counted, kernels_, *ranks);
      std::ranges::move(draft->kernel_reports(), std::back_inserter(plan_.report.kernels));
    }
    return {model_, plan_, options_, std::move(ranks), std::move(draft), kernels_, runner_hooks()};
  }

  // When a job fails, the engine's thread stays wherever it was waiting.
  Job::Lease listen_to_job() {
    Job* job = job_of(options_);
    if (job == nullptr) return nullptr;
    return job->on_failure([this](const std::string& why) {
      job_failed_ = true;
      open_.end_all(FinishReason::kError, "the job has failed: " + why);
    });
  }

  Runner::Hooks runner_hooks() {
    return {.report =
                [this](const EngineStats& stats) {
                  std::unique_lock lock(mutex_);
                  const uint64_t tokens =
                      stats.computed_tokens - std::exchange(stats_, stats).computed_tokens;
                  lock.unlock();
                  if (tokens > 0 && on_step_) on_step_(static_cast<int>(tokens));
                },
            .wake = [this] { post([](Mail& mail) { mail.wake = true; }); },
            .in_step =
                [this](std::span<const RequestId> ids) {
                  const std::lock_guard lock(mutex_);
                  in_step_ = ids;
                }};
  }

  void loop() {
    std::string failure;
    for (bool stop = false; !stop;) {
      Mail mail = collect();
      stop = mail.stop;
      busy_ = false;
      try {
        if (!failed_) serve(mail);
      } catch (const std::exception& error) {
        failure = fmt::format("the engine failed: {}", error.what());
        log::error("{}; {}", failure, whereabouts());
        failed_ = true;
      }
      if (failed_) open_.end_all(FinishReason::kError, failure);
    }
    open_.end_all(FinishReason::kAbort, "");
  }

  void serve(Mail& mail) {
    ++turns_;
    for (auto& [id, request] : mail.requests) runner_.add(id, std::exchange(request, {}));
    for (const RequestId id : mail.cancels) runner_.cancel(id);
    if (mail.resume) runner_.resume();
    busy_ = !mail.stop && runner_.step();
  }

  // A failed engine is left wherever it was, and is not stalled as well.
  EngineProgress watched() const {
    return failed_ ? EngineProgress{std::vector<RankProgress>(plan_.ranks.size())}
                   : EngineProgress{runner_.progress(), turns_, has_work_};
  }

  std::string whereabouts() const {
    std::unique_lock lock(mutex_);
    const std::vector<RequestId> ids(in_step_.begin(), in_step_.end());
    lock.unlock();
    return fmt::format("{}; requests in the step: {}", describe(plan_, runner_.progress()),
                       open_.labels_of(ids));
  }

  void on_stall(double seconds, bool first) {
    const std::string failure =
        fmt::format("the engine has finished no op for {} s (--stall-timeout)", seconds);
    if (first) log::error("{}; {}", failure, whereabouts());
    for (const RequestId id : open_.end_all(FinishReason::kError, failure)) cancel(id);
  }

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  Mail mail_;
  EngineStats stats_;
  RequestId next_id_ = 1;
  std::span<const RequestId> in_step_;  // the runner's

  OpenRequests open_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> job_failed_ = false;
  std::atomic<uint64_t> turns_ = 0;
  std::atomic<bool> has_work_ = false;
  bool busy_ = false;

  const std::function<void(int tokens)> on_step_;
  const EngineOptions options_;
  const Model model_;
  const std::optional<Model> draft_;
  Plan plan_;  // its report gains the kernels, before any other thread runs
  const EngineLimits limits_;
  const AdapterBase adapter_base_;
  const std::shared_ptr<AdapterCache> adapter_cache_;
  const cpu::Kernels& kernels_;
  Runner runner_;
  Watchdog watchdog_;
  Job::Lease job_listener_;
  std::thread thread_;
};

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options, EngineHooks hooks)
    : core_(std::make_unique<Core>(folder, options, std::move(hooks))) {}

Engine::~Engine() = default;

const EngineLimits& Engine::limits() const { return core_->limits(); }

std::vector<RequestId> Engine::submit(std::vector<Request> requests) {
  return core_->submit(std::move(requests));
}

std::shared_ptr<const Adapter> Engine::load_adapter(const std::filesystem::path& folder) {
  return core_->load_adapter(folder);
}

void Engine::cancel(RequestId id) { core_->cancel(id); }

EngineStats Engine::stats() const { return core_->stats(); }

bool Engine::healthy() const { return core_->healthy(); }

bool Engine::stalled() const { return core_->stalled(); }

const PlanReport& Engine::plan() const { return core_->plan(); }

void Engine::resume() { core_->resume(); }

std::string_view Engine::kernels() const { return core_->kernels(); }

}  // namespace tenon
