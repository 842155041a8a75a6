#pragma once

#include <span>
#include <vector>
#include "frontend/choice.h"
#include "models/pooling.h"

namespace tenon {

// How the engine's rows become what a request has asked for. A result depends on nothing but its row.
struct PooledForm {
  // Cuts a row short and applies the activation, in place, and returns what is left of it.
  std::span<float> finish(std::span<float> row) const;
  // One for each pair, from a scoring request's whole output.
  std::vector<float> scores(std::span<ChoiceOutput> outputs) const;
  // Which of the outputs is the query of a pair, if `queries` is not 0.
  size_t query_of(size_t pair) const { return queries == 1 ? 0 : pair; }

  int width = 0;       // of the engine's rows
  int dimensions = 0;  // of the results
  Pooling::Activation activation = Pooling::Activation::kIdentity;
  double logit_mean = 0;
  double logit_sigma = 1;
  // If scores are cosines: how many of the prompts are queries. The documents follow them.
  size_t queries = 0;
};

}  // namespace tenon
