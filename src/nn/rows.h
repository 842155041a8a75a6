#pragma once

#include <vector>

#include "nn/scope.h"

// Sums of tensors, and rearrangements of their rows. Every rank does these whole.
namespace tenon {

Tensor add(const Scope& scope, Tensor left, Tensor right);

// left + tanh(gate) * right, where `gate` names a single number. With `rows`, `right` has only those rows.
Tensor add_gated(Tensor left, const Scope& gate, Tensor right, ListId rows = kNone);
// left + (1 - tanh(gate)) * right
Tensor add_against_gate(Tensor left, const Scope& gate, Tensor right);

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
