#include "engine/replica.h"

#include "base/log.h"

namespace tenon {

Replica::Replica(const Plan& plan, double stall_timeout_seconds, std::function<void(int tokens)> on_step)
    : plan_(plan),
      on_step_(std::move(on_step)),
      watchdog_(
          plan, stall_timeout_seconds, [this] { return watched(); },
          [this, stall_timeout_seconds](bool first) { on_stall(stall_timeout_seconds, first); }),
      thread_([this] { loop(); }) {}

template <typename Write>
void Replica::post(const Write& write) {
  const std::lock_guard lock(mutex_);
  write(mail_);
  has_work_ = true;
  posted_.notify_one();
}

void Replica::stop() {
  if (!thread_.joinable()) return;
  post([](Mail& mail) { mail.stop = true; });
  thread_.join();
  held_.clear();
  load(nullptr);
}

void Replica::submit(Requests requests) {
  post([&](Mail& mail) {
    for (auto& [id, request] : requests) open_.open(id, request);
    std::ranges::move(requests, std::back_inserter(mail.requests));
  });
}

void Replica::cancel(RequestId id) {
  post([id](Mail& mail) { mail.cancels.push_back(id); });
}

void Replica::resume() {
  post([](Mail& mail) { mail.resume = true; });
}

// Those that are still in the mailbox forget too, which is harmless.
void Replica::forget_prefixes() {
  const std::lock_guard lock(mutex_);
  mail_.forgets_prefixes = true;
}

void Replica::start_halting(OpenWork open_work, RequestId first_held) {
  post([&](Mail& mail) {
    mail.halt = open_work;
    mail.first_held = first_held;
  });
}

void Replica::wait_until_halted() {
  std::unique_lock lock(mutex_);
  has_halted_.wait(lock, [this] { return halted_; });
}

void Replica::proceed(std::string error) {
  post([&](Mail& mail) {
    mail.halt.reset();
    mail.proceed = std::move(error);
    halted_ = false;
  });
}

void Replica::load(std::unique_ptr<Runner> runner) {
  const std::lock_guard lock(runner_mutex_);
  runner_.swap(runner);
}

void Replica::unload() {
  load(nullptr);
  const std::lock_guard lock(mutex_);
  earlier_stats_ = stats_;
}

EngineStats Replica::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting += static_cast<int>(mail_.requests.size()) + held_count_;
  return stats;
}

Replica::Mail Replica::collect() {
  std::unique_lock lock(mutex_);
  has_work_ = busy_ || !mail_.empty();
  posted_.wait(lock, [this] { return busy_ || !mail_.empty(); });
  held_count_ += static_cast<int>(mail_.requests.size());
  return std::exchange(mail_, {});
}

Runner::Hooks Replica::runner_hooks() {
  return {.report =
              [this](const EngineStats& of_runner) {
                std::unique_lock lock(mutex_);
                EngineStats stats = of_runner;
                stats.add_totals(earlier_stats_);
                const uint64_t tokens = stats.computed_tokens - std::exchange(stats_, stats).computed_tokens;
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

void Replica::loop() {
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

void Replica::serve(Mail& mail) {
  ++turns_;
  if (mail.proceed) {
    first_held_ = kNoneHeld;
    has_runner_ = true;
    error_without_runner_ = std::move(*mail.proceed);
  }
  if (mail.halt) first_held_ = std::min(first_held_, mail.first_held);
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

void Replica::release_held() {
  if (runner_ && std::exchange(forgets_prefixes_, false)) runner_->forget_prefixes();
  while (!held_.empty() && held_.begin()->first < first_held_) {
    const auto held = held_.extract(held_.begin());
    if (!runner_) {
      end_held(held.mapped(), {.finish = FinishReason::kError, .error = error_without_runner_});
      continue;
    }
    runner_->add(held.key(), std::move(held.mapped()));
    const std::lock_guard lock(mutex_);
    --held_count_;
    ++stats_.waiting;
  }
}

void Replica::end_held(const Request& request, RequestUpdate update) {
  std::unique_lock lock(mutex_);
  --held_count_;
  lock.unlock();
  request.sink(std::move(update));
}

void Replica::announce_halt() {
  const std::lock_guard lock(mutex_);
  halted_ = true;
  has_halted_.notify_one();
}

std::vector<RankProgress> Replica::progress() const {
  const std::lock_guard lock(runner_mutex_);
  return runner_ ? runner_->progress() : std::vector<RankProgress>(plan_.ranks.size());
}

// A failed engine is left wherever it was, and is not stalled as well.
EngineProgress Replica::watched() const {
  return failed_ ? EngineProgress{std::vector<RankProgress>(plan_.ranks.size())}
                 : EngineProgress{progress(), turns_, has_work_};
}

std::string Replica::whereabouts() const {
  std::unique_lock lock(mutex_);
  const std::vector<RequestId> ids(in_step_.begin(), in_step_.end());
  lock.unlock();
  const std::string name =
      plan_.report.data_parallel_size > 1 ? fmt::format("in replica {}, ", plan_.replica) : "";
  return fmt::format("{}{}; requests in the step: {}", name, describe(plan_, progress()),
                     open_.labels_of(ids));
}

void Replica::on_stall(double seconds, bool first) {
  const std::string failure =
      fmt::format("the engine has finished no op for {} s (--stall-timeout)", seconds);
  if (first) log::error("{}; {}", failure, whereabouts());
  for (const RequestId id : open_.end_all(FinishReason::kError, failure)) cancel(id);
}

}  // namespace tenon
