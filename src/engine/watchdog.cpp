#include "engine/watchdog.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>

#include "base/log.h"
#include "graph/description.h"

namespace tenon {
namespace {

// Counts looks, not time, so a process that was suspended is not taken for one that hung.
class Stillness {
 public:
  int after_look(const EngineProgress& progress, Range ranks, uint64_t count, bool busy) {
    for (int rank = ranks.begin; rank < ranks.end; ++rank) {
      count += progress.ranks[rank].ops_done;
      busy |= progress.ranks[rank].op != kNone;
    }
    const bool moved = std::exchange(count_, count) != count;
    return looks_ = busy && !moved ? looks_ + 1 : 0;
  }

 private:
  uint64_t count_ = 0;
  int looks_ = 0;
};

}  // namespace

std::string describe(const Plan& plan, const std::vector<RankProgress>& ranks) {
  std::vector<std::string> places;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const DeviceId device = plan.ranks[rank].device; device.kind != Device::kCpu) {
      places.push_back(fmt::format("rank {} is on GPU {}", rank, device.index));
      continue;
    }
    const int op = ranks[rank].op;
    places.push_back(
        op == kNone ? fmt::format("rank {} is in no op", rank)
                    : fmt::format("rank {} is in op {} ({})", rank, op,
                                  describe(plan.ranks[rank].program, plan.ranks[rank].program.ops[op]).name));
  }
  return fmt::format("{}", fmt::join(places, ", "));
}

Watchdog::Watchdog(const Plan& plan, double timeout_seconds, std::function<EngineProgress()> look,
                   std::function<void(bool first)> on_stall)
    : plan_(plan),
      timeout_seconds_(timeout_seconds),
      look_(std::move(look)),
      on_stall_(std::move(on_stall)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) {
  const int patience = std::max(4, static_cast<int>(std::ceil(timeout_seconds_)));
  const std::chrono::duration<double> interval(timeout_seconds_ / patience);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  Stillness decoder;
  Stillness encoder;
  while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    const EngineProgress progress = look_();
    const Range apart = plan_.encoder_ranks();
    const bool stalled =
        std::max(decoder.after_look(progress, {0, apart.begin}, progress.turns, progress.has_work),
                 encoder.after_look(progress, apart, 0, false)) >= patience;
    const bool was_stalled = stalled_.exchange(stalled);
    if (stalled) on_stall_(!was_stalled);
    if (was_stalled && !stalled) log::info("The engine is moving again");
  }
}

}  // namespace tenon
