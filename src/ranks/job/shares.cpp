#include "ranks/job/shares.h"

#include <future>
#include "plan/processes.h"
#include "ranks/job/orders.h"

namespace tenon {

Shares::Shares(Job& job, std::span<const Plan> replicas, const EngineOptions& options,
               const WeightSource& weights, const cpu::Kernels& kernels)
    : job_(job), ranks_by_process_(ranks_by_process(options)) {
  std::vector<std::future<std::unique_ptr<Share>>> loads;
  for (const Plan& plan : replicas) {
    const PartSite site{maps_.emplace_back(plan, options), options, weights, kernels, job.links()};
    loads.push_back(std::async(std::launch::async, [&job, site] {
      return site.map.share(job.process()).empty() ? nullptr : std::make_unique<Share>(job, site);
    }));
  }
  for (auto& load : loads) shares_.push_back(load.get());
  report_ = job.report([this] {
    std::vector<RankReport> ranks;
    for (const RankProgress rank : own_progress()) ranks.push_back({rank.ops_done, rank.op});
    return wire::pack(ranks);
  });
}

std::vector<KernelReport> Shares::kernel_reports(int replica) const {
  return shares_[replica] ? shares_[replica]->kernel_reports() : std::vector<KernelReport>();
}

std::vector<RankProgress> Shares::own_progress() const {
  std::vector<RankProgress> ranks;
  for (const std::unique_ptr<Share>& share : shares_) {
    if (share) std::ranges::copy(share->progress(), std::back_inserter(ranks));
  }
  return ranks;
}

std::vector<RankProgress> Shares::progress(int replica) const {
  std::vector<RankProgress> ranks = own_progress();
  for (int process = 1; process < std::ssize(ranks_by_process_); ++process) {
    if (const wire::Bytes report = job_.report_of(process); !report.empty()) {
      for (const RankReport rank : wire::unpack<std::vector<RankReport>>(report))
        ranks.push_back({rank.ops_done, static_cast<int>(rank.op)});
    }
    ranks.resize(ranks_by_process_[process].end);
  }
  const Range wanted = maps_[replica].plan().in_report();
  return {ranks.begin() + wanted.begin, ranks.begin() + wanted.end};
}

}  // namespace tenon
