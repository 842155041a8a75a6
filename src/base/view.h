#pragma once

#include <cstddef>
#include <span>
#include "base/range.h"

namespace tenon {

// Rows of floats that someone else owns.
struct RowsView {
  float* data = nullptr;
  size_t stride = 0;
  int rows = 0;
  int width = 0;

  float* row(int index) const { return data + stride * static_cast<size_t>(index); }
  std::span<float> operator[](int index) const { return {row(index), static_cast<size_t>(width)}; }
  RowsView slice(Range some) const { return {row(some.begin), stride, some.size(), width}; }
  // It stays empty if it is.
  RowsView from_column(int column) const {
    return {data != nullptr ? data + column : nullptr, stride, rows, width - column};
  }
};

}  // namespace tenon
