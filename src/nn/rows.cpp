#include "nn/rows.h"

#include "nn/norm.h"

namespace tenon {
namespace {

Tensor record_sum(const Scope& scope, Tensor left, Tensor right, op::Add sum) {
  const Tensor out = scope.builder().tensor(left.rows, left.width);
  sum.left = left.id;
  sum.right = right.id;
  sum.out = out.id;
  scope.builder().record(sum);
  return out;
}

Tensor record_pick(const Scope& scope, op::Pick pick, Rows rows, int width) {
  const Tensor out = scope.builder().tensor(rows, width);
  pick.out = out.id;
  scope.builder().record(std::move(pick));
  return out;
}

}  // namespace

Tensor add(const Scope& scope, Tensor left, Tensor right) { return record_sum(scope, left, right, {}); }

Tensor add_gated(Tensor left, const Scope& gate, Tensor right, ListId rows) {
  return record_sum(gate, left, right, {.gate = replicated_vector(gate, 1), .rows = rows});
}

Tensor add_against_gate(Tensor left, const Scope& gate, Tensor right) {
  return record_sum(gate, left, right, {.gate = replicated_vector(gate, 1), .complement = true});
}

Tensor pick_rows(const Scope& scope, Tensor x, ListId list, Rows rows) {
  return stack_rows(scope, x, list, 1, rows);
}

Tensor stack_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows) {
  op::Pick pick{list, count};
  for (int member = 0; member < count; ++member) pick.parts.push_back({x.id, member, member * x.width});
  return record_pick(scope, std::move(pick), rows, count * x.width);
}

Tensor interleave_rows(const Scope& scope, Tensor x, ListId list, int count, Rows rows) {
  op::Pick pick{list, count};
  for (int member = 0; member < count; ++member) pick.parts.push_back({x.id, member, member, count});
  return record_pick(scope, std::move(pick), rows, count * x.width);
}

Tensor join_interleaved(const Scope& scope, Tensor first, const std::vector<Tensor>& others, ListId list,
                        Rows rows) {
  const auto count = static_cast<int>(others.size());
  op::Pick pick{list, 1, {{first.id}}};
  for (int i = 0; i < count; ++i) pick.parts.push_back({others[i].id, 0, first.width + i, count});
  return record_pick(scope, std::move(pick), rows, (1 + count) * first.width);
}

}  // namespace tenon
