#pragma once

#include "backend/host/sizing.h"
#include "base/region.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// For ranks whose logits come from elsewhere, so that the host has no arena or threads to lend.
class OwnSamplerRoom {
 public:
  OwnSamplerRoom(const Plan& plan, int threads)
      : scratch_(plan.sampling_rank().layout.sampler_threads * host::sampler_bytes(plan.vocabulary())),
        pool_(threads, Cores::kShared) {}

  SamplerRoom room() { return {pool_, reinterpret_cast<float*>(scratch_.data())}; }

 private:
  Region scratch_;
  ThreadPool pool_;
};

}  // namespace tenon
