#pragma once

#include <optional>

#include "nn/scope.h"

namespace tenon {

// A matrix with one row for each token or position, split among the ranks by row. A model that ties its
// embeddings passes the same table to embed_tokens and to logits, and a stage stores it once.
struct Table {
  Scope scope;
  int entries = 0;
  int width = 0;
  // The tensor, unless it is scope.weight of shape [entries, width].
  std::optional<StoredTensor> stored;
};

Tensor embed_tokens(const Table& tokens, float scale = 1);
// For a second table of tokens, in which a row that has media looks up `filler`.
Tensor embed_tokens_or_filler(const Table& tokens, float scale, TokenId filler);
Tensor add_position_embeddings(const Table& positions, Tensor x);

// The entries that one of the step's lists names. For `factors`, see op::Embed.
Tensor look_up(const Table& table, ListId list, Rows rows, ListId factors = kNone);

// See op::AddFeatures.
Tensor add_features(const Scope& scope, Tensor x, int column);

// The rows of `x` whose logits the step wants. What follows is the program's head.
Tensor logit_rows(const Scope& scope, Tensor x);

// Whole rows of logits, on the first rank.
Tensor logits(const Table& vocabulary, Tensor x);

// Scales logits, caps them softly, and rules some tokens out, as part of the model: before any
// log-probability is taken.
Tensor adjust_logits(const Scope& scope, Tensor logits, float scale, const std::vector<int>& banned = {},
                     float soft_cap = 0);

}  // namespace tenon
