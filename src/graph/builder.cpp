#include "graph/builder.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

template <typename T>
int append(std::vector<T>& table, T entry) {
  table.push_back(std::move(entry));
  return static_cast<int>(table.size()) - 1;
}

}  // namespace

Tensor Builder::tensor(Rows rows, int width, Element element) {
  return {append(program_.tensors, {rows, width, element}), rows, width, element};
}

WeightId Builder::weight(Weight weight) {
  if (!in_own_stage()) return kNone;
  const auto is_same = [&](const Weight& known) {
    return std::ranges::equal(known.slices, weight.slices, [](const WeightSlice& a, const WeightSlice& b) {
      return a.channels == b.channels && a.phase == b.phase && a.tensor.name == b.tensor.name;
    });
  };
  if (weight.kind == Weight::Kind::kMatrix) {
    const auto found = std::ranges::find_if(program_.weights, is_same);
    if (found != program_.weights.end()) return static_cast<WeightId>(found - program_.weights.begin());
  }
  weight.in_encoder = in_encoder_;
  return append(program_.weights, std::move(weight));
}

CacheId Builder::cache(CacheShape shape) { return in_own_stage() ? append(program_.caches, shape) : kNone; }

StateId Builder::state(StateShape shape) { return in_own_stage() ? append(program_.states, shape) : kNone; }

void Builder::record(Op op) {
  if (in_own_stage()) record_in_every_stage(std::move(op));
}

void Builder::record_in_every_stage(Op op) {
  if (const auto* route = std::get_if<op::Route>(&op)) {
    TENON_ASSERT(program_.experts_per_token == 0 || program_.experts_per_token == route->routing.top_k);
    program_.experts_per_token = route->routing.top_k;
  }
  if (const auto* keep = std::get_if<op::KeepHidden>(&op))
    program_.hidden_width = program_.tensors[keep->in].width;
  program_.ops.push_back(std::move(op));
}

void Builder::probe(int index, Tensor queries, Tensor keys, Range columns) {
  TENON_ASSERT(in_own_stage());
  const auto copy_of = [&](Tensor whole) {
    const TensorId copy = tensor(whole.rows, columns.size()).id;
    record(op::Pick{.parts = {{whole.id, columns}}, .out = copy, .probes = true});
    return copy;
  };
  program_.probed_heads.push_back({index, copy_of(queries), copy_of(keys)});
}

void Builder::begin_encoder(bool whole) {
  TENON_ASSERT(program_.ops.empty() && in_own_stage());
  in_encoder_ = true;
  if (whole) seat_ = {};
}

void Builder::end_encoder(Tensor features) {
  seat_ = program_.seat;
  in_encoder_ = false;
  program_.features = features.id;
  program_.body_begin = program_.head_begin = static_cast<int>(program_.ops.size());
}

Tensor Builder::next_stage(Tensor x) {
  record(op::Send{x.id});
  ++stage_;
  const Tensor received = tensor(x.rows, x.width);
  record(op::Receive{received.id});
  return received;
}

void Builder::begin_head() {
  TENON_ASSERT(stage_ + 1 == seat().stages);
  (in_draft_ ? program_.draft_head_begin : program_.head_begin) = static_cast<int>(program_.ops.size());
}

void Builder::begin_draft() {
  TENON_ASSERT(in_own_stage());
  in_draft_ = true;
  program_.draft_begin = static_cast<int>(program_.ops.size());
}

void Builder::end_draft(Tensor logits) { program_.draft_logits = logits.id; }

Program Builder::finish(Tensor logits) && {
  TENON_ASSERT(program_.head_begin > 0 && (logits.rows == Rows::kLogits || program_.features != kNone));
  if (in_own_stage()) program_.logits = logits.id;
  if (!in_draft_) program_.draft_begin = program_.draft_head_begin = static_cast<int>(program_.ops.size());
  return std::move(program_);
}

}  // namespace tenon
