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

__device__ inline float apply_gate(Activation activation, float limit, float gate, float up) {
  return activation == Activation::kSilu ? silu(gate) * up : numeric::apply_gate(activation, limit, gate, up);
}

// A gated panel is a piece of gates and a piece of what they multiply.
__device__ inline int channels_for_piece(const Linear& op) { return (op.gated ? 2 : 1) * kPieceHalves; }

// One piece of outputs. `sums_at(0)` gives the sums of the channels from `channel` on, and in a gated panel
// `sums_at(kPieceHalves)` gives what they multiply.
template <typename SumsAt>
__device__ void finish_piece(const Linear& op, int expert, int row, int channel, const SumsAt& sums_at) {
  const auto product = [&](int further) {
    Floats total = sums_at(further);
    const int stored = expert * op.weight.channels + channel + further;
    if (op.fp8.scales != nullptr) multiply_by(total, op.fp8.scales[row]);
    if (op.channel_scales != nullptr) multiply_by(total, load_floats(op.channel_scales + stored));
    if (op.bias != nullptr) add_to(total, load_floats(op.bias + stored));
    return total;
  };
  const int column = op.gated ? channel / 2 : channel;
  Floats residual{};
  if (op.residual.data != nullptr) residual = load_floats(op.type, op.residual.row(row) + column);
  Floats y = product(0);
  const Floats up = op.gated ? product(kPieceHalves) : Floats{};
  if (op.gated || op.activation != Activation::kIdentity) {
    // Without a gate, an activation multiplies one.
#pragma unroll
    for (int i = 0; i < kPieceHalves; ++i)
      y.values[i] = apply_gate(op.activation, op.limit, y.values[i], op.gated ? up.values[i] : 1);
  }
  if (!op.gated) multiply_by(y, op.scale);
  if (op.residual.data != nullptr) add_to(y, residual);
  if (op.logits.data != nullptr) {
    *reinterpret_cast<Floats*>(op.logits.row(row) + column) = y;
  } else {
    store_floats(op.type, y, op.out.row(row) + column);
  }
}

}  // namespace tenon::gpu::product
