#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/layout.h"
#include "models/model.h"
#include "plan/host.h"
#include "plan/media_rules.h"
#include "plan/options.h"

namespace tenon {

// Advice offers no length below this, unless little more was asked for. When no length fits, the refusal is
// about this one.
constexpr int kUsefulLength = 2048;

// The sizes of one way to run a model. If it does not fit, the cache is the least that it would need.
struct Attempt {
  struct Rank {
    RankLayout layout;
    DeviceId device;
    int threads = 1;
    uint64_t reserve_bytes = 0;
    uint64_t budget_bytes = 0;
    std::optional<RankLayout> draft;  // on the rank that gets the logits

    uint64_t draft_bytes() const { return draft ? draft->total_bytes() : 0; }
    uint64_t total_bytes() const { return layout.total_bytes() + draft_bytes() + reserve_bytes; }
  };

  Bounds bounds;
  std::vector<Rank> ranks;
  std::optional<MediaRules> media;
  uint64_t host_bytes = 0;
  uint64_t adapter_host_bytes = 0;  // a part of that
  int blocks = 0;                   // of the pool
  int pages = 0;                    // of the cross cache
  int usable_blocks = 0;
  int64_t cache_tokens = 0;  // if it does not fit, how many there is room for
  std::string problem;       // a sentence; empty if it fits

  bool fits() const { return problem.empty(); }
};

std::vector<Program> record(const Model& model, const Arrangement& arrangement);

// Fits a model to its devices. The models and the host must outlive it.
class Planner {
 public:
  Planner(const Model& model, EngineOptions options, const Host& host, const Model* draft = nullptr);

  // The same model under other options. It is recorded again only if it is arranged differently.
  Planner with(const EngineOptions& options) const;

  const Model& model() const { return *model_; }
  const EngineOptions& options() const { return options_; }
  // Of every rank, replica by replica.
  const std::vector<Program>& programs() const { return *programs_; }
  std::span<const Program> replica_programs() const {
    return std::span(*programs_).first(programs_->size() / options_.data_parallel_size);
  }
  // Null without a draft model.
  const Planner* draft() const { return draft_.get(); }
  // The checkpoint's, or else what the options ask for.
  Quantization quantization() const {
    return model_->quantization != Quantization::kOff ? model_->quantization : options_.quantization;
  }

  // What runs fastest, of all that fits at the length of attempt().
  Attempt best_attempt() const;
  // What takes the least memory, and so decides whether anything fits, at the length that the options ask
  // for.
  Attempt attempt() const;
  // See media_rules() for `pass_rows`.
  Attempt attempt(int length, int pass_rows = 0) const;
  // Up to `limit`; 0 if none does.
  int longest_that_fits(int limit) const;

 private:
  Bounds bounds(int length, const std::optional<MediaRules>& media) const;
  Attempt without_cache(int length, int pass_rows) const;
  void add_draft(Attempt& attempt) const;

  const Model* model_;
  EngineOptions options_;
  const Host* host_;
  std::shared_ptr<const std::vector<Program>> programs_;
  std::shared_ptr<const Planner> draft_;
};

}  // namespace tenon
