#include "nn/layers.h"
#include "nn/rows.h"

namespace tenon {
namespace {

// The last stage has the vocabulary's product, so leftover layers go to those before it, the nearest first.
int layers_of_stage(int count, int stages, int stage, int last_together) {
  const int before_last = stages - 1 - stage;
  if (stages > 1 && last_together > count / stages) {
    return before_last == 0 ? last_together : share_of(count - last_together, stages - 1, stage).size();
  }
  return count / stages + (before_last > 0 && before_last <= count % stages ? 1 : 0);
}

Tensor next_stage(const Scope& scope, Tensor x, Tensor* carried) {
  if (carried == nullptr) return scope.builder().next_stage(x);
  const Tensor both = scope.builder().next_stage(join_columns(scope, {x, *carried}));
  *carried = take_columns(scope, both, {x.width, both.width});
  return take_columns(scope, both, {0, x.width});
}

}  // namespace

Tensor through_layers(const Scope& scope, int count, Tensor x, const Layer& layer, LayerTies ties) {
  const Seat& seat = scope.builder().seat();
  int index = 0;
  for (int stage = 0; stage < seat.stages; ++stage) {
    if (stage > 0) x = next_stage(scope, x, ties.carried);
    const int end = index + layers_of_stage(count, seat.stages, stage, ties.last_together);
    // A layer keeps the shape of its input, so another stage's need not even be run.
    for (; index < end && stage == seat.stage; ++index) x = layer(scope / index, index, x);
    index = end;
  }
  return x;
}

}  // namespace tenon
