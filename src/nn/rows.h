#pragma once

#include <vector>

#include "nn/scope.h"

// Arithmetic on tensors, and rearrangements of their rows. Every rank does these whole.
namespace tenon {

Tensor add(const Scope& scope, Tensor left, Tensor right);

// left + tanh(gate) * right, where `gate` names a single number. With `rows`, `right` has only those rows.
Tensor add_gated(Tensor left, const Scope& gate, Tensor right, ListId rows = kNone);
// left + (1 - tanh(gate)) * right
Tensor add_against_gate(Tensor left, const Scope& gate, Tensor right);

// activation(x), once it is clamped between the numbers that `low` and `high` name.
Tensor clamp(Tensor x, const Scope& low, const Scope& high, Activation activation = Activation::kIdentity);
// `x` times as many columns of `factor`, from a whole panel on.
Tensor multiply(const Scope& scope, Tensor x, Tensor factor, int column = 0);
// sigmoid(gate) * x, where the gate has the columns of `x`, or one.
Tensor times_sigmoid(const Scope& scope, Tensor x, Tensor gate);
// See op::PoolRows. The result has a row for each of an encoder's features.
Tensor pool_rows(const Scope& scope, Tensor x, int group, float scale, WeightId bias = kNone,
                 WeightId gain = kNone);

Tensor join_columns(const Scope& scope, const std::vector<Tensor>& parts);
Tensor take_columns(const Scope& scope, Tensor x, Range columns);

// The rows of `x` that a list names.
Tensor pick_rows(const Scope& scope, Tensor x, ListId list, Rows rows);

// Each `count` rows of the list, end to end.
Tensor stack_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows);

// Each `count` rows of the list, interleaved, as a convolution's weights expect its window.
Tensor interleave_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows);

// The listed rows of `first`, followed by the same rows of all of `others`, interleaved.
Tensor join_interleaved(const Scope& scope, Tensor first, const std::vector<Tensor>& others, ListId list,
                        Rows rows);

}  // namespace tenon
