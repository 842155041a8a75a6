#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/wire.h"

namespace tenon {

// What each process tells every other, about once a second.
struct Heartbeat {
  uint64_t moves = 0;           // grows whenever it gets anything done outside an op
  wire::Bytes report;           // changes with every op
  bool working = false;         // it is loading, or in a step or a pass
  std::vector<int> blocked_on;  // the processes that its ranks are waiting for
  std::vector<int> expects;     // and those whose results it is waiting for
  bool calls_roll = false;
  bool asks_to_stop = false;
  bool leaves = false;
  std::string failure;

  static auto fields(auto& self) {
    return std::tie(self.moves, self.report, self.working, self.blocked_on, self.expects, self.calls_roll,
                    self.asks_to_stop, self.leaves, self.failure);
  }
};

// Decides from the heartbeats whether a job is lost, and by whose fault. Time passes only when it is told so.
class Liveness {
 public:
  // Long enough for a live process to answer, and over well before mpirun sends SIGKILL.
  static constexpr double kRollCallSeconds = 0.6;

  enum class Fault {
    kGone,    // it did not answer a roll call
    kSilent,  // dead, stopped or cut off
    kCutOff,  // it is this process, and hears none of several others
    kHung,    // it answers, and gets nothing done
  };
  struct Verdict {
    Fault fault = Fault::kSilent;
    std::vector<int> processes;
  };

  Liveness(int own, int processes, double patience_seconds);

  // This process's own heartbeats count too.
  void hear(int process, Heartbeat heartbeat);
  const Heartbeat& latest(int process) const { return peers_[process].heartbeat; }

  // Has every process answer at once, when there is reason to think that one has died.
  void call_roll();
  bool is_calling_roll() const { return roll_call_.has_value(); }

  std::optional<Verdict> after(double seconds);

 private:
  struct Peer {
    Heartbeat heartbeat;
    double silent = 0;
    double still = 0;
  };

  std::vector<int> silent_for(double seconds) const;
  std::vector<int> hung() const;
  int holder_up() const;

  int own_;
  double patience_;
  std::vector<Peer> peers_;
  double all_still_ = 0;
  std::optional<double> roll_call_;  // for how long
};

}  // namespace tenon
