#include "nn/layers.h"
#include <algorithm>
#include <vector>
#include "nn/draft_head.h"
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

// Whatever later stages read travels beside the stream.
Tensor next_stage(const Scope& scope, Tensor x, Tensor* carried) {
  std::vector<Tensor*> parts{&x};
  if (carried != nullptr) parts.push_back(carried);
  for (Tensor& tap : scope.recording().taps) parts.push_back(&tap);
  if (parts.size() == 1) return scope.builder().next_stage(x);
  std::vector<Tensor> sent(parts.size());
  std::ranges::transform(parts, sent.begin(), [](const Tensor* part) { return *part; });
  const Tensor received = scope.builder().next_stage(join_columns(scope, sent));
  Range columns;
  for (Tensor* part : parts) {
    columns = {columns.end, columns.end + part->width};
    *part = take_columns(scope, received, columns);
  }
  return x;
}

void tap(const Scope& scope, int layers_done, Tensor x) {
  Recording& recording = scope.recording();
  if (recording.draft_head == nullptr) return;
  recording.taps.insert(recording.taps.end(), std::ranges::count(recording.draft_head->taps, layers_done), x);
}

}  // namespace

Tensor through_layers(const Scope& scope, int count, Tensor x, const Layer& layer, LayerTies ties) {
  const Seat& seat = scope.builder().seat();
  int index = 0;
  for (int stage = 0; stage < seat.stages; ++stage) {
    if (stage > 0) x = next_stage(scope, x, ties.carried);
    const int end = index + layers_of_stage(count, seat.stages, stage, ties.last_together);
    // A layer keeps the shape of its input, so another stage's need not even be run.
    for (; index < end; ++index) {
      tap(scope, index, x);
      if (stage == seat.stage) x = layer(scope / index, index, x);
    }
  }
  tap(scope, count, x);
  return x;
}

}  // namespace tenon
