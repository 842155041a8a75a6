#pragma once

#include <string>
#include <vector>

#include "backend/layout.h"
#include "models/model.h"
#include "plan/options.h"

namespace tenon {

// What the planner is told about the machine.
struct Host {
  uint64_t memory_bytes = 0;  // available now
  int cores = 1;
};

Host this_host();

// Every byte that the ranks will hold, settled before any weight is read.
struct Plan {
  struct Rank {
    Program program;
    RankLayout layout;
    int threads = 1;
  };

  Bounds bounds;
  std::vector<Rank> ranks;
  PerCacheGroup<int> blocks;

  int threads() const;
  uint64_t total_bytes() const;
};

// A pure function. Throws UsageError, with advice, if the model does not fit.
Plan make_plan(const Model& model, const EngineOptions& options, const Host& host);

// Lines for the start-up log.
std::vector<std::string> describe(const Plan& plan);

}  // namespace tenon
