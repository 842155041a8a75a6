#include "comm/job/liveness.h"

#include <algorithm>

namespace tenon {

Liveness::Liveness(int own, int processes, double patience_seconds)
    : own_(own), patience_(patience_seconds), peers_(processes) {}

void Liveness::hear(int process, Heartbeat heartbeat) {
  Peer& peer = peers_[process];
  peer.silent = 0;
  if (heartbeat.moves != peer.heartbeat.moves || heartbeat.report != peer.heartbeat.report)
    peer.still = all_still_ = 0;
  peer.heartbeat = std::move(heartbeat);
}

void Liveness::call_roll() {
  if (!roll_call_) roll_call_ = 0;
}

std::vector<int> Liveness::silent_for(double seconds) const {
  std::vector<int> silent;
  for (int process = 0; process < std::ssize(peers_); ++process) {
    if (process != own_ && peers_[process].silent >= seconds) silent.push_back(process);
  }
  return silent;
}

// In a chain of processes that wait for one another, the one at the end.
int Liveness::holder_up() const {
  for (const auto awaited : {&Heartbeat::blocked_on, &Heartbeat::expects}) {
    for (const Peer& peer : peers_) {
      for (const int process : peer.heartbeat.*awaited) {
        if (latest(process).blocked_on.empty()) return process;
      }
    }
  }
  return own_;
}

std::vector<int> Liveness::hung() const {
  std::vector<int> stuck;
  for (int process = 0; process < std::ssize(peers_); ++process) {
    const auto& [heartbeat, silent, still] = peers_[process];
    if (heartbeat.working && heartbeat.blocked_on.empty() && still >= patience_) stuck.push_back(process);
  }
  if (stuck.empty() && all_still_ >= patience_) stuck.push_back(holder_up());
  return stuck;
}

std::optional<Liveness::Verdict> Liveness::after(double seconds) {
  bool has_work = false;
  for (auto& [heartbeat, silent, still] : peers_) {
    silent += seconds;
    still += seconds;
    has_work |= heartbeat.working || !heartbeat.blocked_on.empty() || !heartbeat.expects.empty();
  }
  all_still_ = has_work ? all_still_ + seconds : 0;

  if (roll_call_) *roll_call_ += seconds;
  if (roll_call_ >= kRollCallSeconds) {
    roll_call_.reset();
    // One that died in the middle of a heartbeat may have been heard just after the call.
    if (auto gone = silent_for(kRollCallSeconds * 3 / 4); !gone.empty()) return Verdict{Fault::kGone, gone};
  }
  std::vector<int> stuck = hung();
  if (stuck.empty() && silent_for(patience_).empty()) return std::nullopt;

  // Those that fell silent together were last heard at different times, and silence explains stillness.
  const std::vector<int> silent = silent_for(patience_ / 2);
  if (silent.empty()) return Verdict{Fault::kHung, std::move(stuck)};
  if (silent.size() > 1 && silent.size() + 1 == peers_.size()) return Verdict{Fault::kCutOff, {own_}};
  return Verdict{Fault::kSilent, silent};
}

}  // namespace tenon
