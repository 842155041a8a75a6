#include "engine/engine.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <ranges>
#include <thread>

#include <limits>
#include "backend/adapter_slots.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/adapter.h"
#include "engine/check_request.h"
#include "engine/open_requests.h"
#include "engine/runner_loader.h"
#include "engine/watchdog.h"
#include "plan/processes.h"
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

// The counts go on from one runner to the next.
EngineStats after(const EngineStats& earlier, EngineStats stats) {
  stats.steps += earlier.steps;
  stats.preemptions += earlier.preemptions;
  stats.computed_tokens += earlier.computed_tokens;
  stats.encoded_pieces += earlier.encoded_pieces;
  stats.adapter_fills += earlier.adapter_fills;
  SpeculationStats& drafted = stats.speculation;
  drafted.drafts += earlier.speculation.drafts;
  drafted.draft_tokens += earlier.speculation.draft_tokens;
  drafted.accepted_tokens += earlier.speculation.accepted_tokens;
  std::ranges::transform(drafted.accepted_at, earlier.speculation.accepted_at, drafted.accepted_at.begin(),
                         std::plus());
  return stats;
}

}  // namespace

// The runner on its own thread, the mailbox through which other threads reach it, and its watchdog.
class Engine::Core {
 public:
  Core(const std::filesystem::path& folder, const EngineOptions& options, EngineHooks hooks)
      : on_step_(std::move(hooks.on_step)),
        folder_(folder),
        options_(options),
        model_(open_model(folder, options)),
        draft_(read_draft(options)),
        plan_(make_plan(model_, options, this_host(), draft_)),
        limits_(limits_of(model_, plan_, options)),
        adapter_base_(base_for_adapters(folder, options_, model_, plan_)),
        adapter_cache_(std::make_shared<AdapterCache>(options.lora.cached())),
        kernels_(checked_kernels(plan_, options)),
        loader_(options_, model_, draft_, plan_, kernels_, runner_hooks()),
        runner_(load_first(hooks.on_loading)),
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

  void reset_prefix_cache() {
    const std::lock_guard lock(mutex_);
    // Those that are still in the mailbox forget too, which is harmless.
    mail_.forgets_prefixes = true;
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
      if (!runner_) replace_runner(loader_.load());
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
      replace_runner(loader_.load());
    } catch (const std::exception& error) {
      note_no_weights(error);
      proceed();
      throw;
    }
    proceed();
  }

  EngineStats stats() const {
    const std::lock_guard lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting += static_cast<int>(mail_.requests.size()) + held_count_;
    return stats;
  }

  bool healthy() const { return runs() && !lacks_weights_; }
  bool stalled() const { return watchdog_.stalled(); }

  const PlanReport& plan() const { return plan_.report; }
  std::string_view kernels() const {
    const Device device = plan_.ranks.front().device.kind;
    return device == Device::kCpu ? kernels_.name : device == Device::kCuda ? "CUDA" : "ROCm";
  }

 private:
  static constexpr RequestId kNoneHeld = std::numeric_limits<RequestId>::max();

  struct Mail {
    std::vector<std::pair<RequestId, Request>> requests;
    std::vector<RequestId> cancels;
    bool wake = false;
    bool resume = false;
    bool stop = false;
    std::optional<OpenWork> halt;
    RequestId first_held = 0;       // the first to come after the halt
    bool proceed = false;           // it comes before a halt in the same mail
    bool forgets_prefixes = false;  // with the next mail

    bool empty() const {
      return requests.empty() && cancels.empty() && !wake && !resume && !stop && !halt && !proceed;
    }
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
    held_count_ += static_cast<int>(mail_.requests.size());
    return std::exchange(mail_, {});
  }

  std::unique_ptr<Runner> load_first(const CountedWeights::Listener& on_loading) {
    loader_.choose(folder_);
    std::unique_ptr<Runner> runner = loader_.load(on_loading);
    plan_.report.kernels = loader_.kernel_reports();
    return runner;
  }

  bool runs() const { return !failed_ && !job_failed_ && !stalled(); }

  std::unique_lock<std::mutex> take_control() {
    if (job_of(options_) != nullptr)
      throw UsageError("an engine of several processes cannot sleep or reload its weights");
    if (!runs()) throw Error("the engine has failed or stalled");
    return std::unique_lock(control_mutex_);
  }

  // From its return until proceed(), the engine's thread leaves the runner alone.
  void halt(OpenWork open_work) {
    post([&](Mail& mail) {
      mail.halt = open_work;
      mail.first_held = next_id_;
    });
    std::unique_lock lock(mutex_);
    has_halted_.wait(lock, [this] { return halted_; });
    if (failed_) throw Error("the engine has failed");
  }

  void proceed() {
    post([this](Mail& mail) {
      mail.halt.reset();
      mail.proceed = true;
      halted_ = false;
    });
  }

  void replace_runner(std::unique_ptr<Runner> runner) {
    const std::lock_guard lock(runner_mutex_);
    if (runner) lacks_weights_ = false;
    runner_.swap(runner);
  }

  void unload() {
    replace_runner(nullptr);
    const std::lock_guard lock(mutex_);
    earlier_stats_ = stats_;
  }

  void note_no_weights(const std::exception& error) {
    no_weights_ = fmt::format("the engine has no weights, and needs reload_weights: {}", error.what());
    lacks_weights_ = true;
    log::warning("{}", no_weights_);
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
                [this](const EngineStats& of_runner) {
                  std::unique_lock lock(mutex_);
                  const EngineStats stats = after(earlier_stats_, of_runner);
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
      if (failed_) {
        open_.end_all(FinishReason::kError, failure);
        announce_halt();
      }
    }
    open_.end_all(FinishReason::kAbort, "");
  }

  void serve(Mail& mail) {
    ++turns_;
    if (mail.proceed) first_held_ = kNoneHeld;
    if (mail.halt) first_held_ = std::min(first_held_, mail.first_held);
    has_runner_ |= mail.proceed;
    forgets_prefixes_ |= mail.forgets_prefixes;
    for (auto& [id, request] : mail.requests) held_.emplace(id, std::move(request));
    if (has_runner_) release_held();
    for (const RequestId id : mail.cancels) {
      if (const auto held = held_.extract(id)) {
        end_held(held.mapped(), {.finish = FinishReason::kAbort});
      } else if (has_runner_ && runner_) {
        runner_->cancel(id);
      }
    }
    if (!has_runner_) return;
    if (runner_) {
      if (mail.halt == OpenWork::kAbort) runner_->cancel_all();
      if (mail.resume) runner_->resume();
      busy_ = !mail.stop && runner_->step();
    }
    if (first_held_ != kNoneHeld && !busy_ && (!runner_ || runner_->is_idle())) {
      has_runner_ = false;
      announce_halt();
    }
  }

  void release_held() {
    if (runner_ && std::exchange(forgets_prefixes_, false)) runner_->forget_prefixes();
    while (!held_.empty() && held_.begin()->first < first_held_) {
      const auto held = held_.extract(held_.begin());
      if (!runner_) {
        end_held(held.mapped(), {.finish = FinishReason::kError, .error = no_weights_});
        continue;
      }
      runner_->add(held.key(), std::move(held.mapped()));
      const std::lock_guard lock(mutex_);
      --held_count_;
      ++stats_.waiting;
    }
  }

  void end_held(const Request& request, RequestUpdate update) {
    std::unique_lock lock(mutex_);
    --held_count_;
    lock.unlock();
    request.sink(std::move(update));
  }

  void announce_halt() {
    const std::lock_guard lock(mutex_);
    halted_ = true;
    has_halted_.notify_one();
  }

  std::vector<RankProgress> progress() const {
    const std::lock_guard lock(runner_mutex_);
    return runner_ ? runner_->progress() : std::vector<RankProgress>(plan_.ranks.size());
  }

  // A failed engine is left wherever it was, and is not stalled as well.
  EngineProgress watched() const {
    return failed_ ? EngineProgress{std::vector<RankProgress>(plan_.ranks.size())}
                   : EngineProgress{progress(), turns_, has_work_};
  }

  std::string whereabouts() const {
    std::unique_lock lock(mutex_);
    const std::vector<RequestId> ids(in_step_.begin(), in_step_.end());
    lock.unlock();
    return fmt::format("{}; requests in the step: {}", describe(plan_, progress()), open_.labels_of(ids));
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
  EngineStats earlier_stats_;           // of the runners that have been unloaded
  int held_count_ = 0;
  bool halted_ = false;
  std::condition_variable has_halted_;

  // Whoever holds this may halt the engine's thread, and then has the loader, the runner and these.
  std::mutex control_mutex_;
  bool sleeping_ = false;
  std::string no_weights_;           // why, if it is awake without a runner
  mutable std::mutex runner_mutex_;  // against the watchdog

  OpenRequests open_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> job_failed_ = false;
  std::atomic<bool> lacks_weights_ = false;
  std::atomic<uint64_t> turns_ = 0;
  std::atomic<bool> has_work_ = false;

  // The engine's thread has these to itself.
  bool busy_ = false;
  RequestId first_held_ = kNoneHeld;  // requests from this one on stay in `held_`
  bool has_runner_ = true;            // false while it is halted
  bool forgets_prefixes_ = false;
  std::map<RequestId, Request> held_;

  const std::function<void(int tokens)> on_step_;
  const std::filesystem::path folder_;
  const EngineOptions options_;
  const Model model_;
  const std::optional<Model> draft_;
  Plan plan_;  // its report gains the kernels, before any other thread runs
  const EngineLimits limits_;
  const AdapterBase adapter_base_;
  const std::shared_ptr<AdapterCache> adapter_cache_;
  const cpu::Kernels& kernels_;
  RunnerLoader loader_;
  std::unique_ptr<Runner> runner_;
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

void Engine::reset_prefix_cache() { core_->reset_prefix_cache(); }

void Engine::sleep(OpenWork open_work, bool unloads) { core_->sleep(open_work, unloads); }

void Engine::wake_up() { core_->wake_up(); }

void Engine::reload_weights(const std::filesystem::path& folder) { core_->reload_weights(folder); }

EngineStats Engine::stats() const { return core_->stats(); }

bool Engine::healthy() const { return core_->healthy(); }

bool Engine::stalled() const { return core_->stalled(); }

const PlanReport& Engine::plan() const { return core_->plan(); }

void Engine::resume() { core_->resume(); }

std::string_view Engine::kernels() const { return core_->kernels(); }

}  // namespace tenon
