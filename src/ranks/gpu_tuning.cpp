#include "ranks/gpu_tuning.h"

#include <fmt/ranges.h>

#include <future>
#include <map>

#include "backend/gpu/tuner.h"
#include "base/log.h"

namespace tenon {
namespace {

// A line for each work. It names each kernel with the fewest rows on which that was the fastest.
std::vector<std::string> describe(std::span<const KernelReport::Choice> choices) {
  std::vector<std::string> lines;
  const KernelReport::Choice* before = nullptr;
  for (const KernelReport::Choice& choice : choices) {
    const bool continues = before != nullptr && before->work == choice.work && before->rows < choice.rows;
    if (!continues) {
      lines.push_back(fmt::format("{}: {}", choice.work, choice.kernel));
    } else if (before->kernel != choice.kernel) {
      lines.back() += fmt::format("; at {} rows {}", choice.rows, choice.kernel);
    }
    before = &choice;
  }
  return lines;
}

void log_choices(const KernelReport& report, bool in_full) {
  log::info("GPU {}: checked and timed kernels for {:.2f} s{}; early launches are {}", report.gpu,
            report.seconds, report.complete ? "" : ", until --kernel-tuning-seconds ran out",
            report.early_launches ? "on" : "off");
  for (const std::string& line : describe(report.choices)) {
    if (in_full) {
      log::info("GPU {}: {}", report.gpu, line);
    } else {
      log::debug("GPU {}: {}", report.gpu, line);
    }
  }
}

}  // namespace

std::vector<KernelReport> tune_gpus(gpu::Runtime& runtime, std::span<gpu::Rank* const> ranks, double seconds,
                                    bool may_launch_early) {
  std::map<int, std::vector<gpu::Rank*>> by_device;
  for (gpu::Rank* rank : ranks) by_device[rank->device()].push_back(rank);
  std::vector<std::future<KernelReport>> tunings;
  tunings.reserve(by_device.size());
  for (const auto& [device, own] : by_device) {
    tunings.push_back(std::async(std::launch::async, gpu::tune, std::ref(runtime), std::span(own), seconds,
                                 may_launch_early));
  }
  std::vector<KernelReport> reports;
  for (std::future<KernelReport>& tuning : tunings) {
    const KernelReport& report = reports.emplace_back(tuning.get());
    for (const std::string& dropped : report.dropped) {
      log::warning(
          "GPU {} does without {}. Replies are unaffected; please report this with `tenon collect-env`",
          report.gpu, dropped);
    }
    if (seconds > 0) log_choices(report, reports.size() == 1);
  }
  return reports;
}

}  // namespace tenon
