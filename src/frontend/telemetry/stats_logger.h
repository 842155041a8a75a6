#pragma once

#include <thread>

#include "frontend/telemetry/metrics.h"

namespace tenon {

// While it exists, logs a line of throughputs and queue lengths for each interval in which there was work.
// The interval is VLLM_LOG_STATS_INTERVAL seconds, or 10. It must not outlive the Frontend.
class StatsLogger {
 public:
  // Throws UsageError.
  explicit StatsLogger(const Metrics& metrics);

 private:
  std::jthread thread_;
};

}  // namespace tenon
