#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include "base/json.h"
#include "cli/bench/exchange.h"

namespace tenon::cli {

// Named after the flags.
struct ReportOptions {
  std::optional<int> max_concurrency;
  double request_rate = std::numeric_limits<double>::infinity();
  std::vector<std::string> percentile_metrics;  // empty: those that suit the API
  std::vector<double> metric_percentiles{99};
  std::map<std::string, double> goodput;  // the most milliseconds of ttft, tpot or e2el
  bool save_detailed = false;

  // Throws UsageError.
  void check() const;
};

// Returns the table that `vllm bench serve` prints, and adds the figures of its result file to `result`. Each
// exchange that succeeded has its output_tokens.
std::string report_serving(std::span<const Exchange> exchanges, double seconds, const ReportOptions& options,
                           Json& result);

}  // namespace tenon::cli
