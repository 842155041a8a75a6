#include "nn/rows.h"

#include "nn/norm.h"

namespace tenon {
namespace {

template <typename Specific>
Tensor record(const Scope& scope, Specific op, Rows rows, int width) {
  const Tensor out = scope.builder().tensor(rows, width);
  op.out = out.id;
  scope.builder().record(std::move(op));
  return out;
}

Tensor record_sum(const Scope& scope, Tensor left, Tensor right, op::Add sum) {
  sum.left = left.id;
  sum.right = right.id;
  return record(scope, sum, left.rows, left.width);
}

}  // namespace

Tensor add(const Scope& scope, Tensor left, Tensor right) { return record_sum(scope, left, right, {}); }

Tensor add_gated(Tensor left, const Scope& gate, Tensor right, ListId rows) {
  return record_sum(gate, left, right, {.gate = replicated_vector(gate, 1), .rows = rows});
}

Tensor add_against_gate(Tensor left, const Scope& gate, Tensor right) {
  return record_sum(gate, left, right, {.gate = replicated_vector(gate, 1), .complement = true});
}

Tensor clamp(Tensor x, const Scope& low, const Scope& high, Activation activation) {
  const auto number_at = [](const Scope& scope) {
    return scope.builder().weight({.kind = Weight::Kind::kVector, .slices = {{{scope.name(), {}}, {0, 1}}}});
  };
  return record(low, op::Elementwise{x.id, number_at(low), number_at(high), activation}, x.rows, x.width);
}

Tensor multiply(const Scope& scope, Tensor x, Tensor factor, int column) {
  return record(scope, op::Elementwise{.in = x.id, .factor = factor.id, .factor_column = column}, x.rows,
                x.width);
}

Tensor times_sigmoid(const Scope& scope, Tensor x, Tensor gate) {
  return record(scope, op::Elementwise{.in = gate.id, .activation = Activation::kSigmoid, .factor = x.id},
                x.rows, x.width);
}

Tensor pool_rows(const Scope& scope, Tensor x, int group, float scale, WeightId bias, WeightId gain) {
  return record(scope, op::PoolRows{x.id, group, scale, bias, gain}, Rows::kFeatures, x.width);
}

Tensor join_columns(const Scope& scope, const std::vector<Tensor>& parts) {
  op::Pick pick;
  int width = 0;
  for (const Tensor& part : parts) {
    pick.parts.push_back({part.id, {0, part.width}, 0, width});
    width += part.width;
  }
  return record(scope, std::move(pick), parts.front().rows, width);
}

Tensor take_columns(const Scope& scope, Tensor x, Range columns) {
  return record(scope, op::Pick{.parts = {{x.id, columns}}}, x.rows, columns.size());
}

Tensor pick_rows(const Scope& scope, Tensor x, ListId list, Rows rows) {
  return stack_rows(scope, x, list, 1, rows);
}

Tensor stack_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows) {
  op::Pick pick{list, count};
  for (int member = 0; member < count; ++member)
    pick.parts.push_back({x.id, {0, x.width}, member, member * x.width});
  return record(scope, std::move(pick), rows, count * x.width);
}

Tensor interleave_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows) {
  op::Pick pick{list, count};
  for (int member = 0; member < count; ++member)
    pick.parts.push_back({x.id, {0, x.width}, member, member, count});
  return record(scope, std::move(pick), rows, count * x.width);
}

Tensor join_interleaved(const Scope& scope, Tensor first, const std::vector<Tensor>& others, ListId list,
                        Rows rows) {
  const auto count = static_cast<int>(others.size());
  op::Pick pick{list, 1, {{first.id, {0, first.width}}}};
  for (int i = 0; i < count; ++i)
    pick.parts.push_back({others[i].id, {0, first.width}, 0, first.width + i, count});
  return record(scope, std::move(pick), rows, (1 + count) * first.width);
}

}  // namespace tenon
