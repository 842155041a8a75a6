#pragma once

#include <cstddef>
#include <span>

#include <limits>
#include <optional>
#include "backend/host/sizing.h"
#include "backend/layout.h"
#include "backend/quantized.h"
#include "base/view.h"
#include "graph/step.h"

// Ops with their ids resolved to memory. Every tensor's rows, and every vector, are padded to whole panels:
// a kernel may read and write the padding, which may hold anything.
namespace tenon {

struct MatrixView {
  std::byte* data = nullptr;
  DType type = DType::kF32;
  int channels = 0;  // padded
  int inputs = 0;
  WeightFormat format;

  size_t panel_bytes() const { return kPanel * host::channel_bytes(format, type, inputs); }
  bool rounds_inputs() const { return host::rounds_inputs(format, type); }
};

// What WeightSink::store_weight is given for a quantized matrix.
inline QuantizedRows quantized_rows(const MatrixView& matrix, const std::byte* rows) {
  return {matrix.format, matrix.inputs, const_cast<std::byte*>(rows)};
}

struct CacheView {
  std::byte* data = nullptr;
  PageGeometry page;
  int blocks = 1;
  size_t shared_block_bytes = 0;  // see RankLayout::CachePlace

  // Where it can, a head's blocks lie together, so that consecutive ones are one stream to the processor's
  // prefetchers.
  size_t block_stride() const { return shared_block_bytes > 0 ? shared_block_bytes : page.head_bytes(); }
  std::byte* head(int index) const {
    return data + page.head_bytes() * (shared_block_bytes > 0 ? 1 : blocks) * index;
  }
  // The tile that holds `position`, which lies in `block`.
  std::byte* tile(BlockId block, int head_index, int position) const {
    return head(head_index) + block_stride() * static_cast<size_t>(block) +
           page.tile_bytes() * (position % page.block_size / kPanel);
  }
};

struct ElementwiseOperands {
  RowsView in;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Activation activation = Activation::kIdentity;
  RowsView factor;  // from its first column
  RowsView out;
};

struct NormOperands {
  RowsView in;
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  RowsView out;
  int run = 0;  // the width that is normalised at once
  RowsView residual;
  float scale = 1;
};

// The adapters of one op's rows; see backend/adapter_rules.h.
struct AdapterOperands {
  const int* slots = nullptr;  // of each row, or kNone; null if no row is adapted
  std::byte* memory = nullptr;
  size_t slot_bytes = 0;
  int op = 0;
  AdapterParts parts;
  DType type = DType::kF32;
  RowsView deltas;  // scratch, for what they add to each sum

  const AdapterEntry& entry(int slot) const {
    return reinterpret_cast<const AdapterEntry*>(memory + slot_bytes * slot)[op];
  }

  bool changes(int slot) const { return slot != kNone && entry(slot).rank > 0; }

  MatrixView down(int slot, int channels, int inputs) const {
    return {memory + slot_bytes * slot + entry(slot).down, type, round_up(channels, kPanel), inputs};
  }

  MatrixView up(int slot, int channels) const {
    return {memory + slot_bytes * slot + entry(slot).up, type, round_up(channels, kPanel), entry(slot).rank};
  }
};

struct LinearOperands {
  RowsView in;
  MatrixView weight;
  bool gated = false;
  const float* bias = nullptr;
  Activation activation = Activation::kIdentity;
  float limit = 0;
  RowsView residual;  // from this rank's first channel
  RowsView out;
  const float* order = nullptr;           // of a reordered weight
  numeric::InputBlock* blocks = nullptr;  // scratch, for a weight of integers
  float scale = 1;
  const float* channel_scales = nullptr;
  RowsView rounded;  // scratch, for a weight or adapters that round their inputs
  AdapterOperands adapters;

  numeric::InputBlock* blocks_of(int row) const {
    return blocks + static_cast<size_t>(row) * ceil_div(in.width, kQuantBlock);
  }

  // Some rows, with their part of the scratch.
  LinearOperands slice(Range rows) const {
    LinearOperands some = *this;
    for (RowsView* view : {&some.in, &some.residual, &some.out, &some.rounded}) {
      if (view->data != nullptr) *view = view->slice(rows);
    }
    some.blocks = blocks_of(rows.begin);
    if (adapters.slots != nullptr) some.adapters.slots += rows.begin;
    return some;
  }
};

// See op::Routes.
struct RoutesView {
  int experts = 0;
  int top_k = 0;
  int* places = nullptr;
  RowsView shares;
  int* starts = nullptr;
  int* sources = nullptr;

  std::span<int> places_of(int token) const {
    return {places + static_cast<size_t>(token) * top_k, static_cast<size_t>(top_k)};
  }
  Range rows_of(int expert) const { return {starts[expert], starts[expert + 1]}; }
};

struct ExpertOperands {
  // As if all routed rows went to the first expert. If `tokens` is set, `in` is scratch that is yet to be
  // filled from it; products that quantize or round their inputs need only the result of that.
  LinearOperands first;
  RoutesView routes;
  RowsView tokens;

  // Some routed rows, which must be the expert's.
  LinearOperands of(int expert, Range rows) const {
    LinearOperands own = first.slice(rows);
    const auto skip = [expert](const float*& vector, int size) {
      if (vector != nullptr) vector += static_cast<size_t>(size) * expert;
    };
    own.weight.data += first.weight.panel_bytes() * (first.weight.channels / kPanel) * expert;
    skip(own.bias, first.weight.channels);
    skip(own.channel_scales, first.weight.channels);
    skip(own.order, round_up(first.weight.inputs, kPanel));
    return own;
  }

  // One routed row, straight from its token.
  LinearOperands of_row(int expert, int row) const {
    LinearOperands own = of(expert, {row, row + 1});
    if (tokens.data != nullptr) own.in = tokens.slice(Range{0, 1} + routes.sources[row]);
    return own;
  }
};

struct MixOperands {
  RowsView in;
  RoutesView routes;
  RowsView residual;  // from this rank's first channel
  RowsView out;
};

struct CacheWriteOperands {
  const Step* step = nullptr;
  RowsView qkv;
  CacheView cache;
  int query_heads = 0;
  float query_scale = 1;
  RowsView angles;
  const float* query_gain = nullptr;
  const float* key_gain = nullptr;
  float epsilon = 0;

  int kv_heads = 0;
  bool values_are_keys = false;
  const float* value_gain = nullptr;

  int first_value_head() const { return query_heads + (values_are_keys ? 0 : kv_heads); }

  // A page is written whole, a row to a position.
  int position_of(int row) const {
    return cache.page.shape.kind == CacheKind::kSelf ? step->rows[row].position : row;
  }
  BlockId block_of(int row) const {
    const CacheShape& shape = cache.page.shape;
    if (shape.kind != CacheKind::kSelf) return shape.kind == CacheKind::kCross ? step->fill.page : 0;
    return step->block(step->rows[row].sequence, shape.group, position_of(row) / cache.page.block_size);
  }
};

struct AttentionOperands {
  const Step* step = nullptr;
  RowsView qkv;
  CacheView cache;
  int query_heads = 0;
  int window = 0;
  Blocksparse sparse;
  int first_head = 0;
  std::span<float> scratch;
  RowsView out;
  bool bidirectional = false;
  float soft_cap = 0;
  const float* sinks = nullptr;
  std::optional<Range> band;  // of an encoder's rows, the only ones to do
  int first_position = 0;
  int lookahead = 0;

  int group() const { return query_heads / cache.page.shape.heads; }
  bool is_causal() const { return cache.page.shape.kind == CacheKind::kSelf; }
  // Those of a mask's rows that this op does.
  Range rows_of(const AttentionMask& mask) const {
    return mask.window == window ? mask.rows & band.value_or(mask.rows) : Range{};
  }
  // The positions that a row's queries may see; blocksparse attention skips some of them.
  Range visible(const StepRow& row) const {
    return {std::max(first_position, window == 0 ? 0 : row.position + 1 - window),
            bidirectional ? row.visible_end(lookahead) : row.position + 1};
  }
};

}  // namespace tenon
