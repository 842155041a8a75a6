#pragma once

#include "backend/activations.h"
#include "backend/cuda/threads.cuh"

// What every product does with its sums, so that all give the same bits.
namespace tenon::gpu::product {

// With FP8 inputs only the epilogue depends on the 16-bit type, so one kernel serves both.
template <typename Weights>
constexpr HalfType kOtherType = Weights::kFp8Inputs ? HalfType::kF16 : HalfType::kBF16;

// Five instructions, where the host's rule takes thirty.
__device__ inline float silu(float x) { return fast_divide(x, 1 + fast_exp2(x * -numeric::kLog2E)); }

__device__ inline float activate(const Linear& op, float x) {
  return op.activation == Activation::kSilu ? silu(x) : numeric::activate(op.activation, x);
}

__device__ inline void add_to(Floats& total, const Floats& more) {
#pragma unroll
  for (int i = 0; i < kPieceHalves; ++i) total.values[i] += more.values[i];
}

// A gated panel is a piece of gates and a piece of what they multiply.
__device__ inline int channels_for_piece(const Linear& op) { return (op.gated ? 2 : 1) * kPieceHalves; }

// One piece of outputs. `sums_at(0)` gives the sums of the channels from `channel` on, and in a gated panel
// `sums_at(kPieceHalves)` gives what they multiply.
template <typename SumsAt>
__device__ void finish_piece(const Linear& op, int row, int channel, const SumsAt& sums_at) {
  const auto product = [&](int further) {
    Floats total = sums_at(further);
    if (op.fp8.scales != nullptr) {
      const float scale = op.fp8.scales[row];
#pragma unroll
      for (float& value : total.values) value *= scale;
    }
    if (op.bias != nullptr) add_to(total, load_floats(op.bias + channel + further));
    return total;
  };
  const int column = op.gated ? channel / 2 : channel;
  Floats residual{};
  if (op.residual.data != nullptr) residual = load_floats(op.type, op.residual.row(row) + column);
  Floats y = product(0);
  const Floats up = op.gated ? product(kPieceHalves) : Floats{};
  if (op.gated && op.activation == Activation::kGegelu) {
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i)
      y.values[i] = numeric::apply_gate(Activation::kGegelu, op.limit, y.values[i], up.values[i]);
  } else if (op.gated || op.activation != Activation::kIdentity) {
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i)
      y.values[i] = activate(op, y.values[i]) * (op.gated ? up.values[i] : 1);
  }
  if (op.residual.data != nullptr) add_to(y, residual);
  if (op.logits.data != nullptr) {
    *reinterpret_cast<Floats*>(op.logits.row(row) + column) = y;
  } else {
    store_floats(op.type, y, op.out.row(row) + column);
  }
}

}  // namespace tenon::gpu::product
