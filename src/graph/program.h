#pragma once

#include <vector>

#include <span>
#include "graph/ops.h"
#include "graph/step.h"
#include "graph/weights.h"

namespace tenon {

// Which bounded count gives a tensor its rows.
enum class Rows : uint8_t {
  kTokens,
  kLogits,
  kRouted,  // see op::Routes
  kOne,
  kWithMedia,  // see kRowsWithMedia
  kInputs,     // see EncoderRows
  kHidden,
  kFeatures,
};

enum class Element : uint8_t {
  kActivation,  // fp32 on the CPU, and 16 bits on a GPU
  kFloat,
  kIndex,  // 32 bits, in rows without padding
};

struct TensorShape {
  Rows rows = Rows::kTokens;
  int width = 0;
  Element element = Element::kActivation;
};

// A rank's place: which pipeline stage it is in, and which of that stage's ranks it is.
struct Seat {
  int rank = 0;
  int ranks = 1;
  int stage = 0;
  int stages = 1;
};

// A head of cross-attention that the host may read once a step that probes has ended: the scaled queries of
// the step's rows, and the keys of the page that it fills.
struct ProbedHead {
  int index = 0;  // among the model's
  TensorId queries = kNone;
  TensorId keys = kNone;
};

// What one rank does in every step: a flat list of ops, recorded once and never changed.
struct Program {
  Seat seat;
  std::vector<TensorShape> tensors;
  std::vector<Weight> weights;
  std::vector<CacheShape> caches;
  std::vector<StateShape> states;
  std::vector<Op> ops;
  // The ops fall into three parts, any of which may be empty. The encoder runs once for each piece of media.
  // The body runs once a step. The head, which only the last stage has, runs once for each chunk of logit
  // rows.
  int body_begin = 0;
  int head_begin = 0;
  TensorId features = kNone;    // the encoder's output
  bool reads_features = false;  // whether the body needs an encoder cache
  TensorId logits = kNone;      // or pooled rows; on the last stage's first rank only
  int experts_per_token = 0;
  std::vector<ProbedHead> probed_heads;  // those that this rank has
  // With a draft head, the last stage has a second body and head after those, for the steps that draft.
  int draft_begin = 0;
  int draft_head_begin = 0;
  TensorId draft_logits = kNone;
  int hidden_width = 0;  // of the hidden states that it keeps for the draft head

  // The ops of one kind of step.
  struct Pass {
    Range body;
    Range head;
    TensorId logits = kNone;
  };

  Pass pass(bool drafts) const {
    if (!drafts) return {{body_begin, head_begin}, {head_begin, draft_begin}, logits};
    return {{draft_begin, draft_head_begin}, {draft_head_begin, static_cast<int>(ops.size())}, draft_logits};
  }

  int rows_per_token(Rows rows) const { return rows == Rows::kRouted ? experts_per_token : 1; }
  std::span<const Op> body() const { return std::span(ops).subspan(body_begin, head_begin - body_begin); }
};

}  // namespace tenon
