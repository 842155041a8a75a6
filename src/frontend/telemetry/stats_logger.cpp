#include "frontend/telemetry/stats_logger.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/log.h"
#include "flags/variables.h"

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

void log_interval(const Metrics::Totals& before, const Metrics::Totals& now, Seconds length) {
  if (now.engine.steps == before.engine.steps && now.engine.running + now.engine.waiting == 0) return;
  const auto rate = [&](uint64_t count) { return static_cast<double>(count) / length.count(); };
  std::vector<log::Field> fields{
      {"prompt_tokens_per_second", rate(now.prompt_tokens - before.prompt_tokens)},
      {"generation_tokens_per_second", rate(now.generation_tokens - before.generation_tokens)},
      {"running", now.engine.running},
      {"waiting", now.engine.waiting},
      {"kv_cache_usage", now.cache_usage()}};
  if (const uint64_t queries = now.cache_queries - before.cache_queries; queries > 0) {
    fields.emplace_back("prefix_cache_hit_rate", rate(now.cache_hits - before.cache_hits) / rate(queries));
  }
  if (const uint64_t preemptions = now.engine.preemptions - before.engine.preemptions; preemptions > 0) {
    fields.emplace_back("preemptions", preemptions);
  }
  const SpeculationStats& earlier = before.engine.speculation;
  if (const uint64_t drafted = now.engine.speculation.draft_tokens - earlier.draft_tokens; drafted > 0) {
    fields.emplace_back(
        "draft_acceptance_rate",
        rate(now.engine.speculation.accepted_tokens - earlier.accepted_tokens) / rate(drafted));
  }
  log::write(log::Level::kInfo, "Engine", fields);
}

void log_until_stopped(const std::stop_token& stop, const Metrics& metrics, Metrics::Totals before,
                       Seconds interval) {
  std::mutex mutex;
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex);
  Clock::time_point began = Clock::now();
  while (!sleeper.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    const Metrics::Totals totals = metrics.totals();
    const Clock::time_point now = Clock::now();
    log_interval(before, totals, now - began);
    before = totals;
    began = now;
  }
}

}  // namespace

StatsLogger::StatsLogger(const Metrics& metrics)
    : thread_(log_until_stopped, std::cref(metrics), metrics.totals(),
              Seconds(number_variable({"VLLM_LOG_STATS_INTERVAL"}, 0.01, 86400).value_or(10))) {}

}  // namespace tenon
