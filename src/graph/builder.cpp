#include "graph/builder.h"

#include "base/error.h"

namespace tenon {
namespace {

template <typename T>
int append(std::vector<T>& table, T entry) {
  table.push_back(std::move(entry));
  return static_cast<int>(table.size()) - 1;
}

}  // namespace

Tensor Builder::tensor(Rows rows, int width) {
  return {append(program_.tensors, {rows, width}), rows, width};
}

WeightId Builder::weight(Weight weight) { return append(program_.weights, std::move(weight)); }

CacheId Builder::cache(CacheShape shape) { return append(program_.caches, shape); }

void Builder::record(Op op) { program_.ops.push_back(std::move(op)); }

Tensor Builder::begin_head(Tensor hidden) {
  program_.head_begin = static_cast<int>(program_.ops.size());
  const Tensor selected = tensor(Rows::kLogits, hidden.width);
  record(op::SelectLogitRows{hidden.id, selected.id});
  return selected;
}

Program Builder::finish(Tensor logits) && {
  TENON_ASSERT(program_.head_begin > 0 && logits.rows == Rows::kLogits);
  program_.logits = logits.id;
  return std::move(program_);
}

}  // namespace tenon
