#include "engine/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "engine/check_request.h"
#include "engine/open_weights.h"
#include "engine/runner.h"
#include "engine/self_check.h"

namespace tenon {
namespace {

EngineLimits limits_of(const Model& model, const Plan& plan, const EngineOptions& options) {
  return {.vocab_size = model.vocab_size,
          .max_model_len = plan.bounds.max_length,
          .max_logprobs = options.max_logprobs,
          .priorities = options.scheduling_policy == SchedulingPolicy::kPriority,
          .input_vocab_size = model.vocab_size + model.input_only_tokens,
          .media = model.encoder ? std::optional(model.encoder->spec) : std::nullopt,
          .max_media_items = plan.report.media ? plan.report.media->items_per_prompt : 0,
          .max_decoding_bytes = options.media_pool_bytes};
}

}  // namespace

// The runner on its own thread, and the mailbox through which other threads reach it.
class Engine::Core {
 public:
  Core(const std::filesystem::path& folder, const EngineOptions& options)
      : model_(read_model(Config::read(folder, options.hf_overrides, options.linked_models))),
        plan_(make_plan(model_, options, this_host())),
        limits_(limits_of(model_, plan_, options)),
        kernels_(choose_kernels(plan_.bounds)),
        runner_(model_, plan_, options, *open_weights(folder, options, model_, plan_), kernels_,
                {.report =
                     [this](const EngineStats& stats) {
                       const std::lock_guard lock(mutex_);
                       stats_ = stats;
                     },
                 .wake = [this] { post([](Mail& mail) { mail.wake = true; }); }}),
        thread_([this] { loop(); }) {}

  ~Core() {
    post([](Mail& mail) { mail.stop = true; });
    thread_.join();
  }

  const EngineLimits& limits() const { return limits_; }

  std::vector<RequestId> submit(std::vector<Request> requests) {
    for (const Request& request : requests) check_request(request, limits_);
    std::vector<RequestId> ids;
    post([&](Mail& mail) {
      for (Request& request : requests)
        mail.requests.emplace_back(ids.emplace_back(next_id_++), std::move(request));
    });
    return ids;
  }

  void cancel(RequestId id) {
    post([id](Mail& mail) { mail.cancels.push_back(id); });
  }

  EngineStats stats() const {
    const std::lock_guard lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting += static_cast<int>(mail_.requests.size());
    return stats;
  }

  bool healthy() const { return healthy_; }

  const PlanReport& plan() const { return plan_.report; }
  std::string_view kernels() const { return kernels_.name; }

 private:
  struct Mail {
    std::vector<std::pair<RequestId, Request>> requests;
    std::vector<RequestId> cancels;
    bool wake = false;
    bool stop = false;

    bool empty() const { return requests.empty() && cancels.empty() && !wake && !stop; }
  };

  template <typename Write>
  void post(const Write& write) {
    const std::lock_guard lock(mutex_);
    write(mail_);
    posted_.notify_one();
  }

  Mail collect() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return (healthy_ && busy_) || !mail_.empty(); });
    stats_.waiting += static_cast<int>(mail_.requests.size());
    return std::exchange(mail_, {});
  }

  void loop() {
    std::string failure;
    for (bool stop = false; !stop;) {
      Mail mail = collect();
      stop = mail.stop;
      if (healthy_) {
        try {
          serve(mail);
          continue;
        } catch (const std::exception& error) {
          failure = fmt::format("the engine failed: {}", error.what());
          log::error("{}", failure);
          healthy_ = false;
          runner_.abandon(FinishReason::kError, failure);
        }
      }
      for (auto& [id, request] : mail.requests) {
        if (request.sink) request.sink({.finish = FinishReason::kError, .error = failure});
      }
    }
    runner_.abandon(FinishReason::kAbort, "");
  }

  void serve(Mail& mail) {
    for (auto& [id, request] : mail.requests) runner_.add(id, std::exchange(request, {}));
    for (const RequestId id : mail.cancels) runner_.cancel(id);
    busy_ = !mail.stop && runner_.step();
  }

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  Mail mail_;
  EngineStats stats_;
  RequestId next_id_ = 1;
  std::atomic<bool> healthy_ = true;
  bool busy_ = false;

  const Model model_;
  const Plan plan_;
  const EngineLimits limits_;
  const cpu::Kernels& kernels_;
  Runner runner_;
  std::thread thread_;
};

Engine::Engine(const std::filesystem::path& folder, const EngineOptions& options)
    : core_(std::make_unique<Core>(folder, options)) {}

Engine::~Engine() = default;

const EngineLimits& Engine::limits() const { return core_->limits(); }

std::vector<RequestId> Engine::submit(std::vector<Request> requests) {
  return core_->submit(std::move(requests));
}

void Engine::cancel(RequestId id) { core_->cancel(id); }

EngineStats Engine::stats() const { return core_->stats(); }

bool Engine::healthy() const { return core_->healthy(); }

const PlanReport& Engine::plan() const { return core_->plan(); }

std::string_view Engine::kernels() const { return core_->kernels(); }

}  // namespace tenon
