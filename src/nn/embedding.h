#pragma once

#include "nn/scope.h"

namespace tenon {

// A matrix with one row for each token or position, split among the ranks by row. A model that ties its
// embeddings passes the same table to embed_tokens and to logits, and it is stored once.
struct Table {
  Scope scope;
  WeightId weight = kNone;
  int entries = 0;
  int width = 0;
};

Table table(const Scope& scope, int entries, int width);

Tensor embed_tokens(const Table& tokens);
Tensor add_position_embeddings(const Table& positions, Tensor x);

// The rows of `x` whose logits the step wants. What follows is the program's head.
Tensor logit_rows(const Scope& scope, Tensor x);

// Whole rows of logits, on the first rank.
Tensor logits(const Table& vocabulary, Tensor x);

}  // namespace tenon
