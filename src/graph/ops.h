#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "base/range.h"

namespace tenon {

// Indices into a Program's tables.
using TensorId = int;
using WeightId = int;
using CacheId = int;
constexpr int kNone = -1;

enum class Activation : uint8_t { kIdentity, kSilu, kGelu, kGeluTanh, kRelu };

namespace op {

// Looks each row up in a table that is split among the ranks. The owner of an entry supplies it to all.
struct Embed {
  enum class Key : uint8_t { kToken, kPosition };

  Key key = Key::kToken;
  WeightId table = kNone;
  std::vector<Range> entries;  // of each rank
  TensorId out = kNone;
};

struct Add {
  TensorId left = kNone;
  TensorId right = kNone;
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
  TensorId residual = kNone;
  int residual_column = 0;  // where this rank's channels begin in `residual`
  TensorId out = kNone;
};

// Each row's rotary cosines, then its sines, times `magnitude`. Every layer of the step reads them.
struct RopeAngles {
  std::vector<float> frequencies;
  float magnitude = 1;
  TensorId out = kNone;
};

// `qkv` holds this rank's query heads, then its key heads, then its value heads. Normalises and rotates
// queries and keys, leaves the scaled queries in place, and puts keys and values in the cache.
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

// Causal attention of the queries that CacheWrite left in `qkv`, over the cache.
struct Attention {
  TensorId qkv = kNone;
  CacheId cache = kNone;
  int query_heads = 0;
  int window = 0;  // how many positions a query sees, its own included; 0 for all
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

}  // namespace op

using Op = std::variant<op::Embed, op::Add, op::Norm, op::Linear, op::RopeAngles, op::CacheWrite,
                        op::Attention, op::Gather, op::SelectLogitRows>;

// Every tensor that an op reads or writes.
std::vector<TensorId> tensors_of(const Op& op);

}  // namespace tenon
