#include "extension/startup.h"

#include <chrono>
#include <condition_variable>
#include <thread>

#include "extension/session.h"
#include "frontend/launch/launch.h"
#include "plan/report_json.h"
#include "plan/report_text.h"

namespace tenon::python {
namespace {

// Not an Error, so that nothing on the way takes it for a failure to retry or to do without.
struct Abandoned : std::exception {};

}  // namespace

struct Startup::State {
  void stop_if_abandoned() const {
    if (abandoned) throw Abandoned();
  }

  ServeSettings watching(ServeSettings settings) const {
    settings.hub.on_transfer = [this] { stop_if_abandoned(); };
    return settings;
  }

  void note_loading(uint64_t done_bytes, uint64_t total_bytes) {
    stop_if_abandoned();
    const std::scoped_lock lock(mutex);
    progress = {std::max(progress.first, done_bytes), total_bytes};
  }

  void require_success() const {
    if (failure) std::rethrow_exception(failure);
  }

  std::atomic<bool> abandoned = false;
  std::mutex mutex;
  std::condition_variable changed;
  std::pair<uint64_t, uint64_t> progress;
  bool ended = false;

  // These belong to the thread until it has ended.
  std::exception_ptr failure;
  std::shared_ptr<Session> session;
  std::pair<std::string, std::string> report;
};

Startup::Startup(std::function<void(State&)> work) : state_(std::make_shared<State>()) {
  std::thread([state = state_, work = std::move(work)] {
    try {
      work(*state);
    } catch (...) {
      state->failure = std::current_exception();
    }
    if (state->failure) return_free_memory();
    const std::scoped_lock lock(state->mutex);
    if (state->abandoned) state->session.reset();
    state->ended = true;
    state->changed.notify_all();
  }).detach();
}

Startup Startup::load(const std::vector<std::string>& arguments) {
  return Startup([settings = resolve_launch(arguments)](State& state) {
    EngineHooks hooks{
        .on_loading = [&state](uint64_t done, uint64_t total) { state.note_loading(done, total); }};
    state.session = std::make_shared<Session>(gather_model(state.watching(settings)), std::move(hooks));
  });
}

Startup Startup::plan(const std::vector<std::string>& arguments) {
  return Startup([settings = resolve_flags(split_arguments(arguments))](State& state) {
    const PlanReport report = plan_model(state.watching(settings));
    state.report = {plan_as_json(report), format_plan(report)};
  });
}

bool Startup::wait(double seconds) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock, std::chrono::duration<double>(seconds),
                                  [&] { return state_->ended; });
}

std::pair<uint64_t, uint64_t> Startup::progress() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->progress;
}

void Startup::abandon() {
  const std::scoped_lock lock(state_->mutex);
  state_->abandoned = true;
  if (state_->ended) state_->session.reset();
}

std::shared_ptr<Session> Startup::session() {
  state_->require_success();
  return std::move(state_->session);
}

std::pair<std::string, std::string> Startup::report() {
  state_->require_success();
  return state_->report;
}

}  // namespace tenon::python
