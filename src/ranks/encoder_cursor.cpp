#include "ranks/encoder_cursor.h"

#include <algorithm>
#include <variant>
#include "graph/description.h"

namespace tenon {
namespace {

// In multiply-adds: some tens of milliseconds, which is no longer than a small model's step.
constexpr int64_t kSliceWorkPerThread = 1 << 30;
// What it costs to bring an element through memory, in the same unit.
constexpr int64_t kElementWork = 32;
// Whole tasks of attention, and whole tiles of a product.
constexpr int kBandUnit = 48;

struct Work {
  int rows = 0;
  int64_t of_row = 0;
  bool has_bands = false;
};

Work work_of(const Program& program, const Op& op, const Step& pass) {
  const auto rows_of = [&](TensorId id) {
    return Bounds{.encoder = pass.encoder_rows}.rows(program.tensors[id].rows);
  };
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    const Weight& weight = program.weights[linear->weight];
    return {rows_of(linear->out), int64_t{weight.channels()} * weight.inputs, true};
  }
  if (const auto* attention = std::get_if<op::Attention>(&op)) {
    const int rows = rows_of(attention->out);
    const int keys = attention->window > 0 ? attention->window : rows;
    return {rows, int64_t{2} * keys * program.tensors[attention->out].width, true};
  }
  const TensorId some = describe(program, op).tensors.front();
  return {rows_of(some), kElementWork * program.tensors[some].width};
}

}  // namespace

bool EncoderCursor::is_at_exchange() const {
  return !is_done() && describe(rank_.program, rank_.program.ops[op_]).is_collective();
}

RowsView EncoderCursor::run_slice(Backend& backend, const Step& pass) {
  const int64_t budget = kSliceWorkPerThread * rank_.threads;
  for (int64_t spent = 0;;) {
    const auto [rows, of_row, has_bands] = work_of(rank_.program, rank_.program.ops[op_], pass);
    const int bands = has_bands ? static_cast<int>(ceil_div(of_row * (rows - row_), budget)) : 1;
    const Range band =
        Range{row_, row_ + round_up(ceil_div(rows - row_, std::max(1, bands)), kBandUnit)} & Range{0, rows};
    const RowsView features = backend.run_encoder(pass, op_, band);
    spent += of_row * band.size();
    row_ = band.end < rows ? band.end : 0;
    if (row_ == 0) ++op_;
    if (is_done()) return features;
    if (2 * spent >= budget || is_at_exchange()) return {};
  }
}

}  // namespace tenon
