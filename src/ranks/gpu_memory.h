#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/gpu/runtime.h"
#include "plan/plan.h"

namespace tenon {

// One allocation on each of a plan's GPUs: exactly the bytes of the ranks that it holds.
class GpuMemory {
 public:
  // Throws UsageError, with the way out, if a device has not that much free. In a job, it is for `held`
  // alone.
  GpuMemory(gpu::Runtime& runtime, const Plan& plan, const EngineOptions& options, Range held = {});

  std::byte* of_rank(int rank) const { return ranks_[rank - first_rank_]; }
  // Whether every one of the devices can read every other's memory.
  bool has_peer_access() const { return peer_access_; }

  // Once everything that the reserve is for exists, says what it came to.
  void check_reserve() const;

 private:
  struct Release {
    gpu::Runtime* runtime;
    int device;
    void operator()(std::byte* memory) const { runtime->release(device, memory); }
  };
  struct Card {
    uint64_t bytes = 0;
    uint64_t reserve_bytes = 0;
    uint64_t free_before = 0;
    std::unique_ptr<std::byte, Release> memory;
  };

  void allocate(int device, Card& card, const EngineOptions& options);
  bool peers_deliver() const;

  gpu::Runtime& runtime_;
  int first_rank_;
  std::map<int, Card> cards_;
  std::vector<std::byte*> ranks_;
  bool peer_access_ = true;
};

}  // namespace tenon
