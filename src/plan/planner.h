#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/layout.h"
#include "models/model.h"
#include "plan/host.h"
#include "plan/options.h"

namespace tenon {

// The sizes of one way to run a model. If it does not fit, the cache is the least that it would need.
struct Attempt {
  struct Rank {
    RankLayout layout;
    int threads = 1;
    uint64_t budget_bytes = 0;
  };

  Bounds bounds;
  std::vector<Rank> ranks;
  uint64_t reserve_bytes = 0;  // on each rank
  uint64_t host_bytes = 0;
  PerCacheGroup<int> blocks;
  int64_t cache_tokens = 0;  // if it does not fit, how many there is room for
  std::string problem;       // a sentence; empty if it fits

  bool fits() const { return problem.empty(); }
};

// Fits a model to its devices. The model and the host must outlive it.
class Planner {
 public:
  Planner(const Model& model, EngineOptions options, const Host& host);

  // The same model under other options. It is recorded again only if the ranks differ.
  Planner with(const EngineOptions& options) const;

  const Model& model() const { return *model_; }
  const EngineOptions& options() const { return options_; }
  const std::vector<Program>& programs() const { return *programs_; }

  // At the length that the options ask for.
  Attempt attempt() const;
  Attempt attempt(int length) const;
  // Up to `limit`; 0 if none does.
  int longest_that_fits(int limit) const;

 private:
  Attempt without_cache(int length) const;

  const Model* model_;
  EngineOptions options_;
  const Host* host_;
  std::shared_ptr<const std::vector<Program>> programs_;
};

}  // namespace tenon
