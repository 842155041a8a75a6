#pragma once

#include <vector>

#include "graph/ops.h"
#include "graph/step.h"
#include "graph/weights.h"

namespace tenon {

// Which bounded count gives a tensor its rows.
enum class Rows : uint8_t {
  kTokens,
  kLogits,
  kWithMedia,  // see kRowsWithMedia
  kInputs,     // see EncoderRows
  kHidden,
  kFeatures,
};

struct TensorShape {
  Rows rows = Rows::kTokens;
  int width = 0;
};

// What one rank caches for one attention layer. It may be no heads at all.
struct CacheShape {
  CacheGroup group = CacheGroup::kSelf;
  int heads = 0;
  int head_size = 0;
};

// A rank's place: which pipeline stage it is in, and which of that stage's ranks it is.
struct Seat {
  int rank = 0;
  int ranks = 1;
  int stage = 0;
  int stages = 1;
};

// What one rank does in every step: a flat list of ops, recorded once and never changed.
struct Program {
  Seat seat;
  std::vector<TensorShape> tensors;
  std::vector<Weight> weights;
  std::vector<CacheShape> caches;
  std::vector<Op> ops;
  // The ops fall into three parts, any of which may be empty. The encoder runs once for each piece of media.
  // The body runs once a step. The head, which only the last stage has, runs once for each chunk of logit
  // rows.
  int body_begin = 0;
  int head_begin = 0;
  TensorId features = kNone;    // the encoder's output
  bool reads_features = false;  // whether the body needs an encoder cache
  TensorId logits = kNone;      // on the last stage's first rank only
};

}  // namespace tenon
