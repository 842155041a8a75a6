#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "base/range.h"
#include "graph/activation.h"
#include "graph/step.h"

namespace tenon {

// Indices into a Program's tables.
using TensorId = int;
using WeightId = int;
using CacheId = int;

struct Rope {
  std::vector<float> frequencies;  // one for each pair of rotated dimensions, which come first in a head
  float magnitude = 1;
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
  enum class Key : uint8_t { kToken, kPosition, kListed };

  Key key = Key::kToken;
  WeightId table = kNone;
  std::vector<Range> entries;  // of each rank
  float scale = 1;
  TensorId out = kNone;
  ListId list = kNone;  // of kListed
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

// Builds each row from `group` consecutive entries of a list of rows. With it an encoder pads, drops and
// stacks rows, and lays out a convolution's windows.
struct Pick {
  // Column c of the group's row `member` of `in` goes to column + c * step.
  struct Part {
    TensorId in = kNone;
    int member = 0;
    int column = 0;
    int step = 1;
  };

  ListId list = kNone;
  int group = 1;
  std::vector<Part> parts;
  TensorId out = kNone;
};

// Step::inputs.
struct LoadInputs {
  TensorId out = kNone;
};

// The encoder's output that Step::fill names.
struct LoadFeatures {
  TensorId out = kNone;
};

// LayerNorm if it has a bias, and otherwise RMSNorm.
struct Norm {
  TensorId in = kNone;
  WeightId gain = kNone;
  WeightId bias = kNone;
  float epsilon = 0;
  TensorId out = kNone;
};

// activation(weight . in + bias) + residual; with a gated weight, activation(gate) * up.
struct Linear {
  TensorId in = kNone;
  WeightId weight = kNone;
  WeightId bias = kNone;
  Activation activation = Activation::kIdentity;
  float limit = 0;  // of kGegelu
  TensorId residual = kNone;
  int residual_column = 0;  // where this rank's channels begin in `residual`
  TensorId out = kNone;
  WeightId order = kNone;  // of a reordered weight's inputs
};

// Each row's rotary cosines, then its sines, times the magnitude. Every layer of the step reads them.
struct RopeAngles {
  // Those of short sequences, and then those of long ones.
  std::vector<float> frequencies;
  std::array<float, 2> magnitudes{};
  TensorId out = kNone;
};

// `qkv` holds this rank's query heads, then its key heads, then its value heads. Normalises and rotates
// queries and keys, leaves the scaled queries in place, and puts keys and values in the cache. In
// cross-attention the queries come in one such op, and the keys and values in another.
struct CacheWrite {
  TensorId qkv = kNone;
  CacheId cache = kNone;
  int query_heads = 0;
  float query_scale = 1;
  TensorId angles = kNone;
  WeightId query_gain = kNone;  // with key_gain, an RMSNorm over each head
  WeightId key_gain = kNone;
  float epsilon = 0;
};

// Attention of the queries that CacheWrite left in `qkv`: causal over a sequence's own cache, and over pages
// as the step's masks say.
struct Attention {
  TensorId qkv = kNone;
  CacheId cache = kNone;
  int query_heads = 0;
  int window = 0;  // how many positions a query sees, its own included; 0 for all
  Blocksparse sparse;
  int first_head = 0;  // this rank's first query head in the whole model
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

// Scales whole rows of logits in place, and sets some to minus infinity.
struct AdjustLogits {
  TensorId logits = kNone;
  float scale = 1;
  std::vector<int> banned;
};

// Ends a pipeline stage: the same rank of the next stage receives the tensor.
struct Send {
  TensorId in = kNone;
};

struct Receive {
  TensorId out = kNone;
};

}  // namespace op

using Op = std::variant<op::Embed, op::Add, op::Pick, op::LoadInputs, op::LoadFeatures, op::Norm, op::Linear,
                        op::RopeAngles, op::CacheWrite, op::Attention, op::Gather, op::SelectLogitRows,
                        op::AdjustLogits, op::Send, op::Receive>;

std::string_view name_of(const Op& op);

// Every tensor that an op reads or writes.
std::vector<TensorId> tensors_of(const Op& op);

}  // namespace tenon
