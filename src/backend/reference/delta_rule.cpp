#include "backend/reference/delta_rule.h"

#include <array>
#include <cmath>
#include <span>
#include "backend/reference/rows.h"

namespace tenon::reference {

namespace {

constexpr int kColumns = StateGeometry::kColumns;
using Line = std::array<float, StateShape::kMostSize>;
using Column = Line;

Line convolve(const DeltaRuleOperands& operands, const StateRows& rows, int head, int row) {
  const StateShape& shape = operands.state.geometry.shape;
  const int size = shape.size_of_head(head);
  Line line{};
  numeric::Lanes squares{};
  for (int i = 0; i < size; ++i) {
    for (int tap = 0; tap < shape.taps; ++tap) {
      const float weight =
          operands.convolution[tap * shape.convolved_width() + shape.column_of_head(head) + i];
      line[i] = std::fma(weight, rows.input(head, row + tap + 1 - shape.taps)[i], line[i]);
    }
    line[i] = numeric::activate(Activation::kSilu, line[i]);
    squares[i % numeric::kLanes] = std::fma(line[i], line[i], squares[i % numeric::kLanes]);
  }
  if (head >= 2 * shape.key_heads) return line;
  const float scale = numeric::unit_scale(numeric::fold(squares), head < shape.key_heads, size);
  for (float& x : line) x *= scale;
  return line;
}

// One chain in ascending order.
float dot(const Line& left, const Line& right, int size) {
  float sum = 0;
  for (int i = 0; i < size; ++i) sum = std::fma(left[i], right[i], sum);
  return sum;
}

void run_value_head(const DeltaRuleOperands& operands, const StateRows& rows, int head) {
  const StateGeometry& geometry = operands.state.geometry;
  const StateShape& shape = geometry.shape;
  const auto for_each_element = [&](const auto& visit) {
    for (int column = 0; column < shape.value_size; ++column) {
      for (int i = 0; i < shape.key_size; ++i)
        visit(column, i, head * geometry.panels() + column / kColumns, i * kColumns + column % kColumns);
    }
  };
  std::array<Column, StateShape::kMostSize> matrix{};
  for_each_element(
      [&](int column, int i, int strip, int at) { matrix[column][i] = rows.source_strip(strip)[at]; });

  for (int row = 0;; ++row) {
    for (const StateUse::Save& save : std::span(rows.use().saves, rows.use().save_count)) {
      if (save.rows != row) continue;
      for_each_element([&](int column, int i, int strip, int at) {
        rows.strip(save.table, strip)[at] = matrix[column][i];
      });
    }
    if (row == rows.size()) return;

    const Line query = convolve(operands, rows, shape.key_head_of(head), row);
    const Line key = convolve(operands, rows, shape.key_heads + shape.key_head_of(head), row);
    const Line value = convolve(operands, rows, 2 * shape.key_heads + head, row);
    const float decay = rows.decay(head, row);
    Line result{};
    for (int column = 0; column < shape.value_size; ++column) {
      Column& state = matrix[column];
      const float error =
          (value[column] - decay * dot(key, state, shape.key_size)) * rows.strength(head, row);
      for (int i = 0; i < shape.key_size; ++i) state[i] = std::fma(key[i], error, decay * state[i]);
      result[column] = dot(query, state, shape.key_size);
    }
    if (row < rows.use().replayed) continue;

    normalize(std::span(result).first(shape.value_size), operands.gain, nullptr, operands.epsilon,
              result.data());
    const int first = head * shape.value_size;
    const float* gates = operands.in.row(rows.step_row(row)) + shape.convolved_width() + first;
    for (int i = 0; i < shape.value_size; ++i)
      operands.out[rows.step_row(row)][first + i] =
          result[i] * numeric::activate(Activation::kSilu, gates[i]);
  }
}

}  // namespace

void delta_rule(const DeltaRuleOperands& operands, int sequence, int key_head) {
  const StateRows rows(operands, sequence);
  const Range heads = operands.state.geometry.shape.value_heads_of(key_head);
  for (int head = heads.begin; head < heads.end; ++head) run_value_head(operands, rows, head);
  rows.save_history(key_head);
}

}  // namespace tenon::reference
