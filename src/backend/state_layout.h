#pragma once

#include <cstddef>
#include <cstdint>
#include "base/portable.h"
#include "graph/state.h"

namespace tenon {

// How one layer's recurrent state is stored, on any device. It is cut into strips of 16 lines, small enough
// to fill the blocks of the pool with little waste. First come the value heads' matrices, with a strip for
// each 16 columns, as [key dimension][column]. Then comes the history: for each convolved head and then for
// the gates, a line for each of the convolution's earlier inputs and for each logged row. All is fp32.
struct StateGeometry {
  static constexpr int kColumns = 16;

  StateShape shape;
  int logged_rows = 0;

  TENON_PORTABLE constexpr int panels() const { return (shape.value_size + kColumns - 1) / kColumns; }
  TENON_PORTABLE constexpr int line_floats() const {
    return shape.key_size > shape.value_size ? (shape.key_size + kColumns - 1) / kColumns * kColumns
                                             : panels() * kColumns;
  }
  TENON_PORTABLE constexpr int strip_floats() const { return kColumns * line_floats(); }
  TENON_PORTABLE constexpr int matrix_strips() const { return shape.value_heads * panels(); }
  TENON_PORTABLE constexpr int history_rows() const { return shape.taps - 1 + logged_rows; }
  constexpr int strips() const {
    const int heads = shape.convolved_heads() + ceil_div(2 * shape.value_heads, line_floats());
    return matrix_strips() + ceil_div(heads * history_rows(), kColumns);
  }
  constexpr size_t strip_bytes() const { return sizeof(float) * strip_floats(); }
};

// One layer's part of every state in the pool. A state is named by the list of its blocks.
struct StateView {
  StateGeometry geometry;
  float* pool = nullptr;
  int64_t block_floats = 0;
  int strips_in_block = 1;
  int first_strip = 0;

  TENON_PORTABLE float* strip(const int32_t* blocks, int index) const {
    const int place = first_strip + index;
    return pool + block_floats * blocks[place / strips_in_block] +
           int64_t{place % strips_in_block} * geometry.strip_floats();
  }
  // A convolved head's input in a row. Row 0 is the first that the matrices have not taken in.
  TENON_PORTABLE float* input(const int32_t* blocks, int head, int row) const {
    const int line = head * geometry.history_rows() + geometry.shape.taps - 1 + row;
    return strip(blocks, geometry.matrix_strips() + line / StateGeometry::kColumns) +
           int64_t{line % StateGeometry::kColumns} * geometry.line_floats();
  }
  // Likewise, a column of op::DeltaRule::gates.
  TENON_PORTABLE float* gate(const int32_t* blocks, int column, int row) const {
    return input(blocks, geometry.shape.convolved_heads() + column / geometry.line_floats(), row) +
           column % geometry.line_floats();
  }
};

}  // namespace tenon
