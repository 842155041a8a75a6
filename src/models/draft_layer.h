#pragma once

#include <functional>
#include "models/llama.h"
#include "nn/draft_head.h"

namespace tenon {

// The one decoder layer of a draft head. Its row for position i pairs token i with the hidden state of
// position i - 1, and predicts token i + 1. So a block of its cache depends only on the tokens that name the
// block.
struct DraftLayer {
  struct Inputs {
    Tensor stream;    // the residual
    Tensor attended;  // what attention projects
  };
  struct Outputs {
    Tensor hidden;  // which stands in for the model's at this position
    Tensor normalized;
  };

  Scope scope;
  LlamaConfig config;
  int index = 0;  // for config.feed_forward
  std::function<Tensor()> embed;
  std::function<Inputs(Tensor embedded, Tensor hidden_before)> enter;
  std::function<Outputs(Tensor stream)> leave;
  std::function<Tensor(Tensor normalized)> logits;
};

// See DraftHead::follow. `hidden` has the states of the step's rows, and `group` is the model's first.
std::function<Tensor()> follow_model(DraftLayer layer, Tensor hidden, CacheGroup group);

// The model's own embedding of the step's rows, media included.
Tensor embed_as_model(const Trunk& trunk);

}  // namespace tenon
