#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "backend/backend.h"
#include "plan/plan.h"

namespace tenon {

struct EngineProgress {
  std::vector<RankProgress> ranks;
  uint64_t turns = 0;     // that the engine's thread has begun
  bool has_work = false;  // whether it is in one, or mail is waiting for it
};

// Which op each rank is in, for a log line.
std::string describe(const Plan& plan, const std::vector<RankProgress>& ranks);

// Watches the decoder, and an encoder with ranks of its own, from another thread. Either is stalled when it
// has work and finishes no op for the timeout, so a step may take any time as long as it moves.
class Watchdog {
 public:
  // `plan` must outlive it. `on_stall` is called at every look for as long as the stall lasts.
  Watchdog(const Plan& plan, double timeout_seconds, std::function<EngineProgress()> look,
           std::function<void(bool first)> on_stall);

  bool stalled() const { return stalled_; }

 private:
  void watch(const std::stop_token& stop);

  const Plan& plan_;
  double timeout_seconds_;
  std::function<EngineProgress()> look_;
  std::function<void(bool first)> on_stall_;
  std::atomic<bool> stalled_ = false;
  std::jthread thread_;
};

}  // namespace tenon
