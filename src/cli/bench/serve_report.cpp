#include "cli/bench/serve_report.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "cli/bench/statistics.h"

namespace tenon::cli {
namespace {

constexpr double kMilliseconds = 1000;

size_t output_of(const Exchange& one) { return one.succeeded() ? one.output_tokens.value_or(0) : 0; }

using Times = std::vector<double>;

struct Metric {
  std::string_view key;
  std::string_view name;
  std::string_view heading;
  bool needs_stream;
  Times (*of)(const Exchange& one);
};

constexpr auto kMetrics = std::to_array<Metric>({
    {"ttft", "TTFT", "Time to First Token", true,
     [](const Exchange& one) { return Times{one.time_to_first_token()}; }},
    {"tpot", "TPOT", "Time per Output Token (excl. 1st token)", true,
     [](const Exchange& one) {
       if (output_of(one) < 2) return Times{};
       return Times{(one.latency() - one.time_to_first_token()) / static_cast<double>(output_of(one) - 1)};
     }},
    {"itl", "ITL", "Inter-token Latency", true, [](const Exchange& one) { return one.gaps(); }},
    {"e2el", "E2EL", "End-to-end Latency", false, [](const Exchange& one) { return Times{one.latency()}; }},
    {"client_queue_time", "Client Queue Time", "Client-side Queueing", false,
     [](const Exchange& one) { return Times{one.sent - one.due}; }},
    {"e2el_including_client_queue", "E2EL incl. Client Queue", "Queue-inclusive End-to-end Latency", false,
     [](const Exchange& one) { return Times{one.arrivals.back() - one.due}; }},
});

const Metric& metric_named(std::string_view key) {
  const auto* found = std::ranges::find(kMetrics, key, &Metric::key);
  if (found != kMetrics.end()) return *found;
  throw UsageError(
      "--percentile-metrics takes ttft, tpot, itl, e2el, client_queue_time and e2el_including_client_queue, "
      "not '{}'",
      key);
}

class Report {
 public:
  Report(std::span<const Exchange> exchanges, double seconds, const ReportOptions& options, Json& result)
      : all_(exchanges), seconds_(seconds), options_(options), result_(result) {
    for (const Exchange& one : all_) {
      if (one.succeeded()) succeeded_.push_back(&one);
    }
  }

  std::string write() {
    text_ = fmt::format("{:=^50}\n", " Serving Benchmark Result ");
    write_totals();
    const std::vector<std::string>& asked = options_.percentile_metrics;
    for (const Metric& metric : kMetrics) {
      const bool is_usual = streams() ? metric.needs_stream : metric.key == "e2el";
      const bool wanted = asked.empty() ? is_usual : std::ranges::count(asked, metric.key) > 0;
      if (wanted && (streams() || !metric.needs_stream)) write_times(metric);
    }
    write_lists();
    return text_ + fmt::format("{:=^50}\n", "");
  }

 private:
  bool streams() const { return all_.front().api != Api::kEmbeddings; }
  double per_second(size_t count) const { return static_cast<double>(count) / seconds_; }

  // An empty key leaves it out of the result.
  template <typename Number>
  void row(const std::string& label, const std::string& key, Number value) {
    if constexpr (std::is_integral_v<Number>) {
      text_ += fmt::format("{:<40} {:<10}\n", label + ":", value);
    } else {
      text_ += fmt::format("{:<40} {:<10.2f}\n", label + ":", value);
    }
    if (!key.empty()) result_[key] = value;
  }

  void write_totals() {
    size_t input = 0;
    size_t output = 0;
    for (const Exchange* one : succeeded_) {
      input += one->prompt_tokens;
      output += output_of(*one);
    }
    row("Successful requests", "completed", succeeded_.size());
    row("Failed requests", "failed", all_.size() - succeeded_.size());
    if (options_.max_concurrency) row("Maximum request concurrency", "", *options_.max_concurrency);
    if (std::isfinite(options_.request_rate)) row("Request rate configured (RPS)", "", options_.request_rate);
    row("Benchmark duration (s)", "duration", seconds_);
    row("Total input tokens", "total_input_tokens", input);
    if (streams()) row("Total generated tokens", "total_output_tokens", output);
    row("Request throughput (req/s)", "request_throughput", per_second(succeeded_.size()));
    result_["request_goodput"] = nullptr;
    if (!options_.goodput.empty())
      row("Request goodput (req/s)", "request_goodput", per_second(count_good()));
    if (streams()) {
      row("Output token throughput (tok/s)", "output_throughput", per_second(output));
      row("Peak output token throughput (tok/s)", "max_output_tokens_per_s", peak_output());
      row("Peak concurrent requests", "max_concurrent_requests", peak_concurrency());
    } else {
      result_["total_input_sequences"] = succeeded_.size();
      row("Input throughput (inputs/s)", "input_sequence_throughput", per_second(succeeded_.size()));
    }
    row("Total token throughput (tok/s)", "total_token_throughput", per_second(input + output));
  }

  size_t count_good() const {
    return std::ranges::count_if(succeeded_, [&](const Exchange* one) {
      return std::ranges::all_of(options_.goodput, [&](const auto& bound) {
        const Times times = metric_named(bound.first).of(*one);
        return times.empty() || times.front() * kMilliseconds <= bound.second;
      });
    });
  }

  // The most tokens in any one whole second.
  double peak_output() const {
    std::vector<double> tokens(static_cast<size_t>(seconds_) + 1);
    for (const Exchange* one : succeeded_) {
      const double each = static_cast<double>(output_of(*one)) / static_cast<double>(one->arrivals.size());
      for (const double time : one->arrivals)
        tokens[static_cast<size_t>(time - succeeded_.front()->sent)] += each;
    }
    return std::ranges::max(tokens);
  }

  int peak_concurrency() const {
    std::vector<std::pair<double, int>> changes;
    for (const Exchange* one : succeeded_)
      changes.insert(changes.end(), {{one->sent, 1}, {one->arrivals.back(), -1}});
    std::ranges::sort(changes);
    int open = 0;
    int peak = 0;
    for (const auto& [time, change] : changes) peak = std::max(peak, open += change);
    return peak;
  }

  void write_times(const Metric& metric) {
    Times times;
    for (const Exchange* one : succeeded_) {
      for (const double time : metric.of(*one)) times.push_back(time * kMilliseconds);
    }
    const Statistics figures(std::move(times));
    const auto figure = [&](const std::string& label, const std::string& key, double value) {
      row(fmt::format("{} {} (ms)", label, metric.name), fmt::format("{}_{}_ms", key, metric.key), value);
    };
    text_ += fmt::format("{:-^50}\n", metric.heading);
    figure("Mean", "mean", figures.mean());
    figure("Median", "median", figures.percentile(50));
    result_[fmt::format("std_{}_ms", metric.key)] = figures.deviation();
    for (const double percent : options_.metric_percentiles) {
      figure(fmt::format("P{:g}", percent), fmt::format("p{:g}", percent), figures.percentile(percent));
    }
  }

  void write_lists() {
    const auto list = [&](const char* key, const auto& value_of) {
      Json& values = result_[key];
      for (const Exchange& one : all_) values.push_back(std::invoke(value_of, one));
    };
    list("latencies", &Exchange::latency);
    list("queue_times", [](const Exchange& one) { return one.sent - one.due; });
    if (!options_.save_detailed) return;
    list("input_lens", &Exchange::prompt_tokens);
    list("start_times", &Exchange::sent);
    list("errors", &Exchange::error);
    if (!streams()) return;
    list("output_lens", output_of);
    list("ttfts", &Exchange::time_to_first_token);
    list("itls", &Exchange::gaps);
    list("generated_texts", &Exchange::text);
  }

  std::span<const Exchange> all_;
  std::vector<const Exchange*> succeeded_;
  double seconds_;
  const ReportOptions& options_;
  Json& result_;
  std::string text_;
};

}  // namespace

void ReportOptions::check() const {
  if (!(request_rate > 0)) throw UsageError("--request-rate must be above 0");
  for (const std::string& key : percentile_metrics) metric_named(key);
  for (const double percent : metric_percentiles) {
    if (!(percent >= 0 && percent <= 100)) throw UsageError("--metric-percentiles must be from 0 to 100");
  }
  for (const auto& [key, bound] : goodput) {
    if ((key != "ttft" && key != "tpot" && key != "e2el") || !(bound >= 0)) {
      throw UsageError("--goodput takes ttft:MS, tpot:MS and e2el:MS, not {}:{}", key, bound);
    }
  }
}

std::string report_serving(std::span<const Exchange> exchanges, double seconds, const ReportOptions& options,
                           Json& result) {
  return Report(exchanges, seconds, options, result).write();
}

}  // namespace tenon::cli
