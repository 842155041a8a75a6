#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include <concepts>
#include "base/dtype.h"
#include "base/range.h"
#include "graph/activation.h"
#include "graph/pool_method.h"
#include "graph/routing.h"
#include "graph/step.h"
#include "graph/weights.h"

namespace tenon {

// Indices into a Program's tables.
using TensorId = int;

using CacheId = int;
using StateId = int;

struct Rope {
  std::vector<float> frequencies;  // one for each pair of rotated dimensions, which come first in a head
  float magnitude = 1;
  RopeSections sections;
};

// A query sees the last `local_blocks` blocks of keys, its own included, and one in `stride` of those before.
struct Blocksparse {
  int block = 0;  // positions; 0 for dense attention
  int local_blocks = 0;
  int stride = 1;
  int head_step = 0;  // how far the distant blocks shift from one query head to the next

  // `head` counts the whole model's query heads.
  bool keeps_distant(int head, int key_block) const {
    return (key_block + int64_t{head} * head_step + 1) % stride == 0;
  }
};

namespace op {

// Looks each row up in a table that is split among the ranks. The owner of an entry supplies it to all.
struct Embed {
  enum class Key : uint8_t {
    kToken,
    kPosition,
    kListed,
    kTokenOrFiller,  // `filler` in a row that has media
  };

  Key key = Key::kToken;
  WeightId table = kNone;
  std::vector<Range> entries;  // of each rank
  float scale = 1;
  TensorId out = kNone;
  ListId list = kNone;  // of kListed
  TokenId filler = 0;
  ListId factors = kNone;  // if set, the bits of a float for each row, by which it is multiplied too

  // Models are trained with the scale rounded to the table's type.
  float scale_in(DType type) const { return rounded_to(type, scale); }
};

// left + right, or with a gate, left + tanh(gate) * right.
struct Add {
  TensorId left = kNone;
  TensorId right = kNone;
  TensorId out = kNone;
  WeightId gate = kNone;
  bool complement = false;  // 1 - tanh(gate) instead
  ListId rows = kNone;      // if set, `right` has only these rows of `left`, and the others pass unchanged
};

// Adds its features, from `column` on, to each row that has media. The other rows pass unchanged.
struct AddFeatures {
  TensorId in = kNone;
  int column = 0;
  TensorId out = kNone;
};

// activation(`in`, clamped between two numbers) * factor. Each part may be left out. If `in` has one
// column, that stands for all.
struct Elementwise {
  TensorId in = kNone;
  WeightId low = kNone;
  WeightId high = kNone;
  Activation activation = Activation::kIdentity;
  TensorId factor = kNone;
  int factor_column = 0;  // where it begins in `factor`, at a whole panel
  TensorId out = kNone;
};

// (scale * the sum of each `group` consecutive rows - bias) * gain. The last two may be left out together.
struct PoolRows {
  TensorId in = kNone;
  int group = 1;
  float scale = 1;
  WeightId bias = kNone;
  WeightId gain = kNone;
  TensorId out = kNone;
};

// Builds each row from `group` consecutive entries of a list of rows, or without a list from the same row.
// With it an encoder pads, drops and stacks rows, and lays out a convolution's windows.
struct Pick {
  // Column c of `columns`, in the group's row `member` of `in`, goes to column + c * step.
  struct Part {
    TensorId in = kNone;
    Range columns;
    int member = 0;
    int column = 0;
    int step = 1;
  };

  ListId list = kNone;
  int group = 1;
  std::vector<Part> parts;
  TensorId out = kNone;
  bool probes = false;  // if so, only a step that probes runs it; see ProbedHead
};

// Step::inputs.
struct LoadInputs {
  TensorId out = kNone;
};

// The encoder's output that Step::fill names.
struct LoadFeatures {
  TensorId out = kNone;
};

// (norm(in) + residual) * scale, where the norm is LayerNorm if it has a bias, and otherwise RMSNorm. If the
// gain is narrower than a row, it is whole panels, and each run of that width is normalised by itself.
struct Norm {
  TensorId in = kNone;
  WeightId gain = kNone;
  WeightId bias = kNone;
  float epsilon = 0;
  TensorId out = kNone;
  TensorId residual = kNone;
  WeightId scale = kNone;  // a single number
};

// scale * activation(weight . in + bias) + residual; with a gated weight, activation(gate) * up.
struct Linear {
  TensorId in = kNone;
  WeightId weight = kNone;
  WeightId bias = kNone;
  Activation activation = Activation::kIdentity;
  float limit = 0;  // of kGegelu
  float scale = 1;
  TensorId residual = kNone;
  int residual_column = 0;  // where this rank's channels begin in `residual`
  TensorId out = kNone;
};

// A step's routed rows: one for each token and each of its experts, ordered by expert and then by token.
struct Routes {
  TensorId places = kNone;   // each token's routed rows, in ascending order
  TensorId shares = kNone;   // and what each counts for
  TensorId starts = kNone;   // one row: each expert's first routed row, and then their number
  TensorId sources = kNone;  // each routed row's token
};

// Chooses each token's experts, and groups the rows. Whatever the logits hold, the experts are distinct.
struct Route {
  TensorId logits = kNone;
  Routing routing;
  WeightId choice_bias = kNone;    // added to the scores for the choice, and not for the shares
  WeightId expert_scales = kNone;  // by which each expert's shares are multiplied
  Routes routes;
};

// As Linear, with each routed row's own expert. `in` has a row for each token, or for each routed row.
struct ExpertLinear {
  TensorId in = kNone;
  Routes routes;
  WeightId weight = kNone;
  WeightId bias = kNone;
  Activation activation = Activation::kIdentity;
  float limit = 0;
  TensorId out = kNone;
};

// Chains each token's routed rows times their shares, from zero and in ascending order, and adds the
// residual.
struct MixExperts {
  TensorId in = kNone;
  Routes routes;
  TensorId residual = kNone;
  int residual_column = 0;
  TensorId out = kNone;
};

// Each row's rotary cosines, then its sines, times the magnitude. Every layer of the step reads them.
struct RopeAngles {
  // Those of short sequences, and then those of long ones.
  std::vector<float> frequencies;
  std::array<float, 2> magnitudes{};
  TensorId out = kNone;
  // If set, it has `axes` positions for each row, each of which turns an equal run of the pairs. Otherwise a
  // row's position is its place in its sequence.
  ListId positions = kNone;
  int axes = 1;
  RopeSections sections;  // unless it is empty, StepRow::rope_shift counts
};

// `qkv` holds this rank's query heads, then its key heads, then its value heads. Normalises and rotates
// queries and keys, leaves the scaled queries in place, and puts keys and values in the cache. In
// cross-attention the queries come in one such op, and the keys and values in another. A layer that reads
// another's cache has only queries.
struct CacheWrite {
  TensorId qkv = kNone;
  CacheId cache = kNone;
  int query_heads = 0;
  int kv_heads = 0;
  bool values_are_keys = false;  // as they were before their norm and rotation; `qkv` then has no values
  float query_scale = 1;
  TensorId angles = kNone;
  WeightId query_gain = kNone;  // each of these is an RMSNorm over a head
  WeightId key_gain = kNone;
  WeightId value_gain = kNone;
  float epsilon = 0;
};

// Attention of the queries that CacheWrite left in `qkv`: causal over a sequence's own cache, and over pages
// as the step's masks of its window say.
struct Attention {
  TensorId qkv = kNone;
  CacheId cache = kNone;
  int query_heads = 0;
  int window = 0;  // how many positions a query sees, its own included; 0 for all
  Blocksparse sparse;
  int first_head = 0;  // this rank's first query head in the whole model
  TensorId out = kNone;
  bool bidirectional = false;  // a query also sees the later positions before StepRow::span_end
  float soft_cap = 0;          // if not 0, a score becomes soft_cap * tanh(score / soft_cap)
  WeightId sinks = kNone;      // for each query head, one more score, which has no value
  int first_position = 0;      // no query sees those before it
  int lookahead = 0;           // if not 0, the most later positions that a query sees
};

// A recurrent layer: a causal convolution with SiLU, the gated delta rule a token at a time, and then for
// each head an RMSNorm times the SiLU of a gate. backend/reference/delta_rule.cpp has the arithmetic.
struct DeltaRule {
  TensorId in = kNone;  // the convolved heads (see StateShape), and then the output gates
  TensorId gates =
      kNone;  // each value head's logit of the write strength, and then each one's of the time step
  StateId state = kNone;
  WeightId convolution = kNone;  // [tap][channel], the oldest input's first
  WeightId log_rates = kNone;    // of decay
  WeightId step_bias = kNone;
  WeightId gain = kNone;
  float epsilon = 0;
  TensorId out = kNone;
};

// Joins the ranks' columns in rank order. A rank without `out` only contributes.
struct Gather {
  TensorId in = kNone;
  TensorId out = kNone;
};

// Picks the current chunk of the step's logit rows.
struct SelectLogitRows {
  TensorId in = kNone;
  TensorId out = kNone;
};

// Makes a row of each run of rows that ends in one of the current chunk's logit rows; see kPooledFrom.
struct PoolTokens {
  TensorId in = kNone;
  PoolMethod method = PoolMethod::kMean;
  TensorId out = kNone;
};

// Scales whole rows of logits in place, caps them as Attention does its scores, and sets some to minus
// infinity.
struct AdjustLogits {
  TensorId logits = kNone;
  float scale = 1;
  std::vector<int> banned;
  float soft_cap = 0;
};

// Gives a draft head's logits, which are for fewer tokens, their places in the model's vocabulary. The other
// tokens get minus infinity.
struct SpreadLogits {
  TensorId in = kNone;
  WeightId sources = kNone;  // for each of the model's tokens, its column of `in`, or -1
  TensorId out = kNone;
};

// Gives each row the hidden state of the position before it; see HiddenLink.
struct RecallHidden {
  TensorId in = kNone;  // the step's own, if it has any yet
  TensorId out = kNone;
};

// Keeps some rows' hidden states for later steps.
struct KeepHidden {
  TensorId in = kNone;
};

// Ends a pipeline stage: the same rank of the next stage receives the tensor.
struct Send {
  TensorId in = kNone;
};

struct Receive {
  TensorId out = kNone;
};

}  // namespace op

using Op = std::variant<op::Embed, op::Add, op::AddFeatures, op::Elementwise, op::PoolRows, op::Pick,
                        op::LoadInputs, op::LoadFeatures, op::Norm, op::Linear, op::Route, op::ExpertLinear,
                        op::MixExperts, op::RopeAngles, op::CacheWrite, op::Attention, op::DeltaRule,
                        op::Gather, op::SelectLogitRows, op::PoolTokens, op::AdjustLogits, op::SpreadLogits,
                        op::RecallHidden, op::KeepHidden, op::Send, op::Receive>;

// For one overload that serves several ops. Visitors have no catch-all, so a new op cannot be passed over.
template <typename Specific, typename... Listed>
concept OneOf = (std::same_as<Specific, Listed> || ...);

}  // namespace tenon
