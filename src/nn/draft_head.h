#pragma once

#include <functional>
#include <string>
#include <vector>
#include "nn/embedding.h"
#include "nn/scope.h"

namespace tenon {

// What a model offers its draft head, once its layers are recorded.
struct Trunk {
  Scope root;
  Table tokens;
  Table vocabulary;
  Tensor stream;  // after the last layer
  Scope final_norm;
  float embedding_scale = 1;
};

// A layer that drafts a model's next tokens from its hidden states. It lies on the last stage's ranks, and
// its keys and values are one more layer of the first cache group.
struct DraftHead {
  // It reads the residual stream after so many layers, in ascending order; see Recording::taps.
  std::vector<int> taps;
  // Records what it does in each of the model's steps, and returns what records its own pass.
  std::function<std::function<Tensor()>(const Trunk& trunk)> follow;
  std::string prefix;  // of the names of its own tensors
  // Those that begin with this are stored as floats, however the model is quantized.
  std::string unquantized_prefix;
  int vocab_size = 0;  // if it has logits for only some of the model's tokens
};

// A model calls it between its layers and its logits. It does nothing without a draft head.
void feed_draft_head(const Trunk& trunk);

// For each row, the hidden state of the position before. `own` has the step's, if it has any yet.
Tensor recall_hidden(const Scope& scope, int width, Tensor own = {});
void keep_hidden(const Scope& scope, Tensor hidden);

// See op::SpreadLogits. `sources` names a vector of `vocab_size`.
Tensor spread_logits(const Scope& sources, Tensor logits, int vocab_size);

}  // namespace tenon
