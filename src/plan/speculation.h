#pragma once

#include <optional>

#include <filesystem>
#include "models/model.h"
#include "plan/options.h"
#include "plan/plan.h"
#include "plan/report.h"

// The place of a draft model or a draft head in a plan, and when a draft token is worth its cost.
namespace tenon {

// The model in options.speculation.folder, if that is the method. Throws ModelError.
std::optional<Model> read_draft(const EngineOptions& options);

// The model with the draft head that the options ask for, if any. Its weights are in `folder`, unless they
// are yet to be downloaded. Throws UsageError or ModelError.
Model with_draft_head(Model model, const std::filesystem::path& folder, const EngineOptions& options);

// With n-gram drafts, if the flags leave that open and they pay.
EngineOptions with_usual_drafts(EngineOptions options, const Model& model);

// Of the time that a GPU has for tuning its kernels.
constexpr double kDraftShareOfTuning = 0.25;

// What the draft is planned and loaded with: one rank, and its own quantization.
EngineOptions options_of_draft(EngineOptions options);

// Throws UsageError.
void check_speculation(const EngineOptions& options, const Model& model, const std::optional<Model>& draft);

// Costs are shares of what a token costs without speculation, so a draft token pays if its chance is higher.
// No drafter is trusted to do better than this.
constexpr float kHighestDraftCost = 0.9F;

// How many rows' arithmetic takes as long as reading the weights, which every step does once.
float rows_for_a_step(Device device);

class RowPrices {
 public:
  explicit RowPrices(const Plan& plan);

  // Of one more row in a step that has `rows`.
  float at(int rows) const;
  // What the decoder's ranks read for a lone token.
  double token_bytes() const { return dense_bytes_ + chosen_share_ * expert_bytes_; }

 private:
  Device device_;
  double dense_bytes_ = 0;
  double expert_bytes_ = 0;
  double chosen_share_ = 1;  // of the experts, for each token
};

// Of one step of the draft model or the draft head.
float cost_of_draft(const Plan& plan);

}  // namespace tenon
