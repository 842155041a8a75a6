#pragma once

#include <algorithm>
#include "backend/delta_rules.h"
#include "backend/state_layout.h"
#include "base/view.h"
#include "graph/step.h"

namespace tenon {

// See op::DeltaRule.
struct DeltaRuleOperands {
  const Step* step = nullptr;
  RowsView in;
  RowsView gates;
  StateView state;
  const float* convolution = nullptr;
  const float* log_rates = nullptr;
  const float* step_bias = nullptr;
  const float* gain = nullptr;
  float epsilon = 0;
  RowsView out;
};

// One sequence's rows of such an op: those that its state replays, and then the step's.
class StateRows {
 public:
  StateRows(const DeltaRuleOperands& operands, int sequence)
      : operands_(operands),
        use_(operands.step->states[sequence]),
        rows_(operands.step->sequences[sequence].rows) {}

  const StateUse& use() const { return use_; }
  int size() const { return use_.replayed + rows_.size(); }
  // Of the op's tensors. The row must not be a replayed one.
  int step_row(int row) const { return rows_.begin + row - use_.replayed; }

  // A strip of the matrices as the rows find it, and in a state that is saved.
  const float* source_strip(int index) const {
    return use_.source == StateUse::kZeros ? zeros() : strip(use_.source, index);
  }
  float* strip(int table, int index) const { return operands_.state.strip(blocks(table), index); }

  // The rows before the first are the convolution's history.
  const float* input(int head, int row) const {
    if (row >= use_.replayed) return operands_.in.row(step_row(row)) + shape().column_of_head(head);
    return use_.source == StateUse::kZeros ? zeros() : operands_.state.input(blocks(use_.source), head, row);
  }
  float strength(int value_head, int row) const {
    return numeric::activate(Activation::kSigmoid, gate(value_head, row));
  }
  float decay(int value_head, int row) const {
    return numeric::decay_of(operands_.log_rates[value_head],
                             gate(shape().value_heads + value_head, row) + operands_.step_bias[value_head]);
  }

  // For a key head and its value heads, once their inputs have been read: the own state's history is
  // overwritten.
  void save_history(int key_head) const;

 private:
  static const float* zeros();
  const StateShape& shape() const { return operands_.state.geometry.shape; }
  const BlockId* blocks(int table) const { return &operands_.step->blocks[table]; }
  float gate(int column, int row) const {
    return row >= use_.replayed ? operands_.gates.row(step_row(row))[column]
                                : *operands_.state.gate(blocks(use_.source), column, row);
  }

  const DeltaRuleOperands& operands_;
  const StateUse& use_;
  Range rows_;
};

}  // namespace tenon
