#pragma once

#include <cstddef>
#include <span>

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

  size_t panel_bytes() const {
    return kPanel * (format.is_quantized() ? format.channel_bytes(inputs) : size_of(type) * inputs);
  }
};

// What WeightSink::store_weight is given for a quantized matrix.
inline QuantizedRows quantized_rows(const MatrixView& matrix, const std::byte* rows) {
  return {matrix.format, matrix.inputs, const_cast<std::byte*>(rows)};
}

struct CacheView {
  std::byte* data = nullptr;
  PageGeometry page;
  int blocks = 1;

  // A head's blocks lie together, so that consecutive ones are one stream to the processor's prefetchers.
  std::byte* head(int index) const { return data + page.head_bytes() * blocks * index; }

  // The tile that holds `position`.
  std::byte* tile(const BlockId* table, int head_index, int position) const {
    return head(head_index) + page.head_bytes() * static_cast<size_t>(table[position / page.block_size]) +
           page.tile_bytes() * (position % page.block_size / kPanel);
  }
};

struct NormOperands {
  RowsView in;
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  RowsView out;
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

  numeric::InputBlock* blocks_of(int row) const {
    return blocks + static_cast<size_t>(row) * ceil_div(in.width, kQuantBlock);
  }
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

  int kv_heads() const { return (qkv.width / cache.page.shape.head_size - query_heads) / 2; }
  // A page is written whole, a row to a position.
  int position_of(int row) const {
    return cache.page.shape.group == CacheGroup::kSelf ? step->rows[row].position : row;
  }
  const BlockId* table_of(int row) const {
    static constexpr BlockId kOnlyPage = 0;
    const CacheGroup group = cache.page.shape.group;
    if (group == CacheGroup::kEncoder) return &kOnlyPage;
    return group == CacheGroup::kCross ? &step->fill.page
                                       : step->block_table(step->rows[row].sequence, group);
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

  int group() const { return query_heads / cache.page.shape.heads; }
  bool is_causal() const { return cache.page.shape.group == CacheGroup::kSelf; }
  // The positions that a query at `position` may see; blocksparse attention skips some of them.
  Range visible(int position) const {
    return {window == 0 ? 0 : std::max(0, position + 1 - window), position + 1};
  }
};

}  // namespace tenon
