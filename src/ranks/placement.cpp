#include "ranks/placement.h"

#include <hwloc.h>

#include <memory>
#include <vector>

#include <algorithm>
#include "base/log.h"
#include "base/range.h"

namespace tenon {
namespace {

using Processors = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Processors no_processors() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

class Nodes {
 public:
  Nodes() {
    if (hwloc_topology_init(&topology_) != 0) return;
    const Processors allowed = no_processors();
    // Binding to each processor in turn, to ask it about itself, is slow and tells nothing about nodes.
    hwloc_topology_set_flags(topology_, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(topology_) != 0 ||
        hwloc_get_cpubind(topology_, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
      log::warning("the machine's topology cannot be read, so ranks are not placed on NUMA nodes");
      return;
    }
    for (hwloc_obj_t node = nullptr;
         (node = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_NUMANODE, node));) {
      Processors near = no_processors();
      hwloc_bitmap_and(near.get(), node->cpuset, allowed.get());
      // Memory without processors of its own, such as HBM or CXL, reports those of another node.
      hwloc_bitmap_andnot(allowed.get(), allowed.get(), near.get());
      if (hwloc_bitmap_iszero(near.get()) == 0) nodes_.push_back(std::move(near));
    }
  }
  ~Nodes() {
    if (topology_ != nullptr) hwloc_topology_destroy(topology_);
  }
  Nodes(const Nodes&) = delete;
  Nodes& operator=(const Nodes&) = delete;

  int count() const { return static_cast<int>(nodes_.size()); }

  // The ranks lie evenly along the nodes, so where neither count divides the other a rank may span two.
  void bind(int rank, int ranks) const {
    const Processors own = no_processors();
    for (int node = rank * count() / ranks; node < ceil_div((rank + 1) * count(), ranks); ++node) {
      hwloc_bitmap_or(own.get(), own.get(), nodes_[node].get());
    }
    if (hwloc_set_cpubind(topology_, own.get(), HWLOC_CPUBIND_THREAD) != 0) {
      log::warning("rank {} cannot be bound to its NUMA node", rank);
    }
  }

 private:
  hwloc_topology_t topology_ = nullptr;
  std::vector<Processors> nodes_;
};

}  // namespace

PlaceThread place_on_numa_nodes(const Plan& plan, int process) {
  const auto held = std::ranges::equal_range(plan.report.ranks, process, {}, &PlanReport::Rank::process);
  const auto ranks = static_cast<int>(held.size());
  if (ranks == 1) return {};
  auto nodes = std::make_shared<const Nodes>();
  if (nodes->count() < 2) return {};
  const auto offset = static_cast<int>(plan.in_report().begin - (held.begin() - plan.report.ranks.begin()));
  return [nodes, ranks, offset](int rank) { nodes->bind(rank + offset, ranks); };
}

}  // namespace tenon
