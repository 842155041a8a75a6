#pragma once

#include <atomic>
#include <condition_variable>
#include <limits>
#include <map>
#include <mutex>
#include <thread>
#include "engine/engine.h"
#include "engine/open_requests.h"
#include "engine/runner.h"
#include "engine/watchdog.h"

namespace tenon {

// A runner on its own thread, the mailbox through which other threads reach it, and its watchdog. It begins
// halted, and without a runner.
class Replica {
 public:
  using Requests = std::vector<std::pair<RequestId, Request>>;

  // `plan` must outlive it.
  Replica(const Plan& plan, double stall_timeout_seconds, std::function<void(int tokens)> on_step);
  ~Replica() { stop(); }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  // Ends its thread, and frees the runner. Requests still unfinished get kAbort.
  void stop();

  // Ids ascend, from call to call too.
  void submit(Requests requests);
  void cancel(RequestId id);
  void resume();
  void forget_prefixes();
  // For when its thread cannot, because that is waiting for a process that has gone.
  void end_all(const std::string& error) { open_.end_all(FinishReason::kError, error); }

  // Requests from `first_held` on wait until proceed().
  void start_halting(OpenWork open_work, RequestId first_held);
  // From its return until proceed(), the replica's thread leaves the runner alone.
  void wait_until_halted();
  // Without a runner, its requests end with `error`.
  void proceed(std::string error = "");
  // The next two are for a replica that is halted. A runner is made with these hooks.
  void load(std::unique_ptr<Runner> runner);
  void unload();
  Runner::Hooks runner_hooks();

  EngineStats stats() const;
  bool has_failed() const { return failed_; }
  bool is_stalled() const { return watchdog_.stalled(); }

 private:
  static constexpr RequestId kNoneHeld = std::numeric_limits<RequestId>::max();

  struct Mail {
    Requests requests;
    std::vector<RequestId> cancels;
    bool wake = false;
    bool resume = false;
    bool stop = false;
    std::optional<OpenWork> halt;
    RequestId first_held = 0;            // the first to come after the halt
    std::optional<std::string> proceed;  // with its error; it comes before a halt in the same mail
    bool forgets_prefixes = false;       // with the next mail

    bool empty() const {
      return requests.empty() && cancels.empty() && !wake && !resume && !stop && !halt && !proceed;
    }
  };

  template <typename Write>
  void post(const Write& write);
  Mail collect();
  void loop();
  void serve(Mail& mail);
  void release_held();
  void end_held(const Request& request, RequestUpdate update);
  void announce_halt();
  std::vector<RankProgress> progress() const;
  EngineProgress watched() const;
  std::string whereabouts() const;
  void on_stall(double seconds, bool first);

  const Plan& plan_;
  const std::function<void(int tokens)> on_step_;

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  Mail mail_;
  EngineStats stats_;
  std::span<const RequestId> in_step_;  // the runner's
  EngineStats earlier_stats_;           // of the runners that have been unloaded
  int held_count_ = 0;
  bool halted_ = true;
  std::condition_variable has_halted_;

  OpenRequests open_;
  std::atomic<bool> failed_ = false;
  std::atomic<uint64_t> turns_ = 0;
  std::atomic<bool> has_work_ = false;

  // The replica's thread has these to itself.
  bool busy_ = false;
  RequestId first_held_ = 0;  // requests from this one on stay in `held_`
  bool has_runner_ = false;   // false while it is halted
  bool forgets_prefixes_ = false;
  std::string error_without_runner_;
  std::map<RequestId, Request> held_;

  mutable std::mutex runner_mutex_;  // against the watchdog
  std::unique_ptr<Runner> runner_;
  Watchdog watchdog_;
  std::thread thread_;
};

}  // namespace tenon
