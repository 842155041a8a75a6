#pragma once

#include <vector>
#include "engine/request.h"
#include "models/model.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// The model's, unless the options put its heads out of reach.
Alignment usable_alignment(const Model& model, const EngineOptions& options);

// Gathers a request's Probe from the steps that it is in.
class ProbeReader {
 public:
  ProbeReader() = default;
  ProbeReader(Probe probe, const Alignment& alignment, int prompt_length);

  bool wants_more() const { return probe_ != Probe::kNothing; }
  // Of a step that has just finished, in which the request is `sequence`.
  void read(const Plan& plan, Ranks& ranks, const Step& step, int sequence);
  std::vector<float> take();

 private:
  Probe probe_ = Probe::kNothing;
  int rows_ = 0;
  int heads_ = 0;
  int head_size_ = 0;
  std::vector<float> values_;
};

}  // namespace tenon
