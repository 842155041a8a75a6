#include "comm/job/job.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>

#include "base/log.h"
#include "comm/job/hello.h"
#include "comm/job/launcher.h"
#include "comm/job/liveness.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kTick(0.05);
// A longer gap between two ticks means that the whole job was suspended, and does not count.
constexpr Seconds kLongestTick(0.25);
constexpr double kHeartbeatsPerTimeout = 16;
constexpr Seconds kLongestBetweenHeartbeats(1);
// The rest of the timeout is for the news to reach the clients.
constexpr double kPatience = 0.8;
// For error replies to be written. The others wait longer, since a launcher ends the job when one exits.
constexpr double kLastWordsSeconds = 1;
constexpr double kFollowersLastWordsSeconds = 1.5;
// So that a heartbeat is always sent in one piece.
constexpr size_t kLongestFailure = 1000;

std::atomic<Job*>& current_job() {
  static constinit std::atomic<Job*> job = nullptr;
  return job;
}

Job::Lease on_release(std::function<void()> action) {
  return {nullptr, [action = std::move(action)](void* /*nothing*/) { action(); }};
}

// A function that another thread calls. Once its lease is released, no call is under way.
template <typename Function>
class Slot {
 public:
  Job::Lease fill(Function function) {
    set(std::move(function));
    return on_release([this] { set(nullptr); });
  }

  template <typename Call>
  bool use(const Call& call) {
    const std::lock_guard lock(mutex_);
    if (function_) call(function_);
    return function_ != nullptr;
  }

 private:
  void set(Function function) {
    const std::lock_guard lock(mutex_);
    function_ = std::move(function);
  }

  std::mutex mutex_;
  Function function_;
};

}  // namespace

// Two threads. The pump starts MPI, trades heartbeats and finishes it. The monitor keeps the deadlines, and
// never calls MPI, which may itself be what hangs.
class Job::Core {
 public:
  Core(std::string_view version, double timeout_seconds)
      : transport_(load_transport()),
        timeout_(timeout_seconds),
        monitor_([this](const std::stop_token& stop) { monitor(stop); }),
        pump_([this, version](const std::stop_token& stop) { pump(stop, version); }) {
    joined_.get_future().get();
  }

 private:
  friend class Job;

  enum class Phase { kJoining, kRunning, kLeaving };

  struct Outgoing {
    wire::Bytes bytes;
    Links::Request request;
    Clock::time_point sent;
    bool told_the_end = false;
  };

  void pump(const std::stop_token& stop, std::string_view version) {
    transport_.start();
    try {
      join(version);
    } catch (const UsageError&) {
      if (transport_.failure() == nullptr) transport_.finish();
      return joined_.set_exception(std::current_exception());
    }
    joined_.set_value();
    while (!trade_heartbeats(stop.stop_requested())) std::this_thread::sleep_for(kTick);

    enter(Phase::kLeaving);
    links_->halt();
    links_->with_transport([this](mpi::Transport& transport) {
      transport.finish();
      // Its other threads may be anywhere, a load included.
      if (links_->process() != 0) std::_Exit(EXIT_SUCCESS);
    });
  }

  void join(std::string_view version) {
    if (const char* failure = transport_.failure()) throw UsageError("{}", failure);
    const int processes = transport_.processes();
    if (const auto seat = launcher::seat(); seat && seat->processes.value_or(processes) != processes) {
      throw UsageError(
          "the launcher started {} processes, and MPI finds {}; give srun --mpi=pmix, or use mpirun",
          *seat->processes, processes);
    }
    Meeting meeting = meet(links_.emplace(transport_), processes, version, timeout_);
    launcher::listen(links_->process() != 0);
    outgoing_.resize(processes);
    {
      const std::lock_guard lock(mutex_);
      members_ = std::move(meeting.members);
      roles_.resize(processes);
      timeout_ = meeting.timeout_seconds;
      liveness_.emplace(links_->process(), processes, kPatience * timeout_);
    }
    enter(Phase::kRunning);
  }

  void enter(Phase phase) {
    const std::lock_guard lock(mutex_);
    phase_ = phase;
    in_phase_ = 0;
  }

  Heartbeat own_heartbeat(bool leaves) {
    Heartbeat heartbeat{.moves = moves_ + links_->waits_ended(),
                        .working = working_ > 0,
                        .blocked_on = links_->awaited(Waiting::kForPeer),
                        .expects = links_->awaited(Waiting::kForResult),
                        .asks_to_stop = launcher::is_asked_to_stop()};
    report_.use([&](const auto& report) { heartbeat.report = report(); });
    const std::lock_guard lock(mutex_);
    heartbeat.calls_roll = liveness_->is_calling_roll();
    heartbeat.failure = failure_.substr(0, kLongestFailure);
    heartbeat.leaves = leaves && failure_.empty();
    return heartbeat;
  }

  // True when it is time to finish: the first process has told every other so, or this one has heard it.
  bool trade_heartbeats(bool leaves) {
    const Heartbeat own = own_heartbeat(leaves);
    bool all_told = own.leaves;
    bool first_leaves = false;
    for (int peer = 0; peer < std::ssize(outgoing_); ++peer) {
      if (peer == links_->process()) continue;
      bool asked = false;
      while (std::optional<Heartbeat> heartbeat = next_heartbeat(peer)) {
        asked |= heartbeat->calls_roll;
        first_leaves |= peer == 0 && heartbeat->leaves;
        hear(peer, std::move(*heartbeat));
      }
      all_told &= tell(peer, own, asked);
    }
    hear(links_->process(), own);
    return own.failure.empty() && (all_told || first_leaves);
  }

  std::optional<Heartbeat> next_heartbeat(int peer) {
    return links_->with_transport([&](mpi::Transport& transport) -> std::optional<Heartbeat> {
      const int tag = Links::tag_of({peer, Line::Topic::kHeartbeats});
      size_t size = 0;
      // The first look reads the sockets.
      transport.probe(peer, tag, &size);
      if (!transport.probe(peer, tag, &size)) return std::nullopt;
      wire::Bytes bytes(size);
      Links::Request request = transport.receive(peer, tag, bytes.data(), size);
      while (!transport.is_complete(&request)) {
        if (transport.failure() != nullptr) return std::nullopt;
      }
      return wire::unpack<Heartbeat>(bytes);
    });
  }

  // Returns whether the peer has been sent the last word, be it of failure or of leaving.
  bool tell(int peer, const Heartbeat& heartbeat, bool asked) {
    Outgoing& out = outgoing_[peer];
    return links_->with_transport([&](mpi::Transport& transport) {
      if (!transport.is_complete(&out.request)) return false;
      if (out.told_the_end) return true;
      const bool ends = heartbeat.leaves || !heartbeat.failure.empty();
      const Seconds interval = std::min(Seconds(timeout_ / kHeartbeatsPerTimeout), kLongestBetweenHeartbeats);
      if (!ends && !asked && !heartbeat.calls_roll && Clock::now() - out.sent < interval) return false;
      out = {.bytes = wire::pack(heartbeat), .sent = Clock::now(), .told_the_end = ends};
      out.request = transport.send(peer, Links::tag_of({peer, Line::Topic::kHeartbeats}), out.bytes.data(),
                                   out.bytes.size());
      return false;
    });
  }

  void hear(int peer, Heartbeat heartbeat) {
    const std::lock_guard lock(mutex_);
    if (!heartbeat.failure.empty()) declare(heartbeat.failure, links_->process() == 0);
    stop_requested_ |= heartbeat.asks_to_stop;
    liveness_->hear(peer, std::move(heartbeat));
  }

  // With the mutex held. Only the first failure counts.
  void declare(const std::string& failure, bool aloud) {
    if (!failure_.empty()) return;
    failure_ = failure;
    if (aloud) log::error("The job has failed: {}", failure);
    if (phase_ != Phase::kJoining) links_->halt();
  }

  std::string name_of(int process) const {
    const std::string& host = members_[process].host;
    return roles_[process].empty() ? fmt::format("process {} on {}", process, host)
                                   : fmt::format("{} on {} (process {})", roles_[process], host, process);
  }

  std::string describe(const Liveness::Verdict& verdict) const {
    std::vector<std::string> names;
    names.reserve(verdict.processes.size());
    for (const int process : verdict.processes) names.push_back(name_of(process));
    const std::string who = fmt::format("{}", fmt::join(names, " and "));
    const std::string limit = fmt::format("(--distributed-timeout {})", timeout_);
    switch (verdict.fault) {
      case Liveness::Fault::kGone:
        return fmt::format("{} died", who);
      case Liveness::Fault::kCutOff:
        return fmt::format("{} is cut off, and hears no other process {}", who, limit);
      case Liveness::Fault::kHung:
        return fmt::format("{} hung, with work to do and none getting done {}", who, limit);
      case Liveness::Fault::kSilent:
        break;
    }
    return fmt::format("{} fell silent: dead, stopped or cut off {}", who, limit);
  }

  // With the mutex held.
  void judge(double seconds) {
    in_phase_ += seconds;
    if (phase_ != Phase::kRunning) {
      if (in_phase_ < timeout_) return;
      return declare(fmt::format("process {} has waited {} s for the others to {} (--distributed-timeout)",
                                 launcher::seat().value_or(launcher::Seat()).process, timeout_,
                                 phase_ == Phase::kJoining ? "join" : "finish"),
                     true);
    }
    const char* trouble = transport_.failure();
    if (const int alarms = launcher::warnings() + (trouble != nullptr ? 1 : 0); alarms != alarms_) {
      alarms_ = alarms;
      liveness_->call_roll();
    }
    if (const auto verdict = liveness_->after(seconds)) {
      declare(describe(*verdict), true);
    } else if (trouble != nullptr && !liveness_->is_calling_roll()) {
      declare(fmt::format("{}: {}", name_of(links_->process()), trouble), true);
    }
  }

  void monitor(const std::stop_token& stop) {
    double since_failure = 0;
    bool stop_passed_on = false;
    for (auto last = Clock::now();;) {
      std::this_thread::sleep_for(kTick);
      const auto now = Clock::now();
      const double seconds = std::min<Seconds>(now - std::exchange(last, now), kLongestTick).count();
      std::unique_lock lock(mutex_);
      if (failure_.empty() && stop.stop_requested()) return;
      if (failure_.empty()) judge(seconds);
      const std::string failure = failure_;
      const bool is_first = phase_ == Phase::kJoining || links_->process() == 0;
      const bool pass_stop_on = stop_requested_ && !stop_passed_on;
      lock.unlock();

      if (pass_stop_on) stop_passed_on = stop_listener_.use([](const auto& listener) { listener(); });
      if (failure.empty()) continue;
      failure_listener_.use([&](const auto& listener) { listener(failure); });
      if (since_failure == 0) launcher::see_launcher_out(kFollowersLastWordsSeconds);
      since_failure += seconds;
      if (since_failure > (is_first ? kLastWordsSeconds : kFollowersLastWordsSeconds)) {
        std::_Exit(EXIT_FAILURE);
      }
    }
  }

  mpi::Transport& transport_;
  std::optional<Links> links_;
  std::promise<void> joined_;
  std::once_flag left_;
  std::vector<Outgoing> outgoing_;
  std::atomic<uint64_t> moves_ = 0;
  std::atomic<int> working_ = 0;
  Slot<std::function<wire::Bytes()>> report_;
  Slot<std::function<void(const std::string&)>> failure_listener_;
  Slot<std::function<void()>> stop_listener_;

  mutable std::mutex mutex_;
  double timeout_;
  Phase phase_ = Phase::kJoining;
  double in_phase_ = 0;
  std::vector<Member> members_;
  std::vector<std::string> roles_;
  std::optional<Liveness> liveness_;
  int alarms_ = 0;
  bool stop_requested_ = false;
  std::string failure_;

  // In this order, so that the monitor sees the pump out.
  std::jthread monitor_;
  std::jthread pump_;
};

Job::Job(std::string_view version, double timeout_seconds)
    : core_(std::make_unique<Core>(version, timeout_seconds)) {
  current_job() = this;
}

Job::~Job() {
  leave();
  current_job() = nullptr;
}

void Job::leave() {
  std::call_once(core_->left_, [this] {
    core_->pump_.request_stop();
    core_->pump_.join();
  });
}

Job* Job::current() { return current_job(); }

Links& Job::links() const { return *core_->links_; }

const std::vector<Job::Member>& Job::members() const { return core_->members_; }

std::string Job::name_of(int process) const {
  const std::lock_guard lock(core_->mutex_);
  return core_->name_of(process);
}

void Job::set_role(int process, std::string role) {
  const std::lock_guard lock(core_->mutex_);
  core_->roles_[process] = std::move(role);
}

Job::Lease Job::work() {
  moved();
  ++core_->working_;
  return on_release([this] { --core_->working_; });
}

void Job::moved() { ++core_->moves_; }

Job::Lease Job::report(std::function<wire::Bytes()> report) { return core_->report_.fill(std::move(report)); }

wire::Bytes Job::report_of(int process) const {
  const std::lock_guard lock(core_->mutex_);
  return core_->liveness_->latest(process).report;
}

void Job::fail(std::string_view what) {
  {
    const std::lock_guard lock(core_->mutex_);
    core_->declare(fmt::format("{}: {}", core_->name_of(process()), what), is_first());
  }
  stay_until_exit();
}

Job::Lease Job::on_failure(std::function<void(const std::string& why)> listener) {
  return core_->failure_listener_.fill(std::move(listener));
}

Job::Lease Job::on_stop_request(std::function<void()> listener) {
  return core_->stop_listener_.fill(std::move(listener));
}

}  // namespace tenon
