#pragma once

#include <span>
#include <vector>
#include "graph/program.h"
#include "graph/step.h"

namespace tenon::host {

// The ops at the end of a body in which no row affects another: the last layer's, from its attention on. Only
// the rows whose logits are wanted need go through them, which spares a prompt most of a layer.
struct Tail {
  int begin = kNone;             // kNone if there are no such ops
  std::vector<TensorId> inputs;  // what the earlier ops leave for these and for the head
};

// For each rank of a stage. All begin between the same two exchanges, so that they agree on every exchange's
// rows.
std::vector<Tail> find_tails(std::span<const Program* const> stage);

// The step with only its logit rows. A sequence may be left with none.
void keep_logit_rows(const Step& step, Step& narrowed);

}  // namespace tenon::host
