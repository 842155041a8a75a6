#pragma once

#include <cstddef>
#include <span>

#include "backend/layout.h"
#include "base/range.h"
#include "base/view.h"
#include "graph/ops.h"
#include "graph/step.h"

namespace tenon {

struct AdapterWeights;

// How far a rank has come.
struct RankProgress {
  uint64_t ops_done = 0;
  int op = kNone;  // the one that it is in
};

// Where one rank's weights go.
class WeightSink {
 public:
  virtual ~WeightSink() = default;

  // Room for the host's own work: staging before the first step, and on the CPU the sampler's scratch after
  // it.
  virtual std::span<std::byte> host_arena() = 0;

  // Packs whole panels of a weight, given as channels x inputs in its stored type, or as QuantizedRows if it
  // is quantized. Threads may store different channels at once.
  virtual void store_weight(WeightId weight, Range channels, const std::byte* rows) = 0;
};

// One rank's memory, and the kernels that replay its program. It allocates when it is made, and never after.
class Backend : public WeightSink {
 public:
  // Runs one of the encoder's ops on one piece. A product or an attention does only `band` of its rows. After
  // the last op, the encoder's output is valid until the next call.
  virtual RowsView run_encoder(const Step& pass, int op, Range band) = 0;

  // Puts an encoder's output in the encoder cache. Any thread may call it, even during a step that reads
  // other blocks.
  virtual void store_features(FeatureBlocks blocks, RowsView features) = 0;

  // Puts an adapter in a slot. Any thread may call it, even during a step that reads other slots.
  virtual void store_adapter(int slot, const AdapterWeights& weights) = 0;

  // Runs the program's body.
  virtual void run_body(const Step& step) = 0;

  // Runs its head on `chunk`, a range of step.logit_rows. The first rank gets the logits, valid until the
  // next call.
  virtual RowsView run_head(const Step& step, Range chunk) = 0;
  // A tensor of a ProbedHead, as the last step left it, with as many rows as any step may have.
  virtual RowsView probed(TensorId id) const = 0;

  // Any thread may ask.
  virtual RankProgress progress() const = 0;
};

}  // namespace tenon
