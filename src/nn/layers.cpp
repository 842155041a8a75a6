#include "nn/layers.h"

namespace tenon {
namespace {

// The last stage has the vocabulary's product, so leftover layers go to those before it, the nearest first.
int layers_of_stage(int count, int stages, int stage) {
  const int before_last = stages - 1 - stage;
  return count / stages + (before_last > 0 && before_last <= count % stages ? 1 : 0);
}

}  // namespace

Tensor through_layers(const Scope& scope, int count, Tensor x, const Layer& layer) {
  const Seat& seat = scope.builder().seat();
  int index = 0;
  for (int stage = 0; stage < seat.stages; ++stage) {
    if (stage > 0) x = scope.builder().next_stage(x);
    const int end = index + layers_of_stage(count, seat.stages, stage);
    // A layer keeps the shape of its input, so another stage's need not even be run.
    for (; index < end && stage == seat.stage; ++index) x = layer(scope / index, index, x);
    index = end;
  }
  return x;
}

}  // namespace tenon
