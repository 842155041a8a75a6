#pragma once

#include "backend/cuda/threads.cuh"

namespace tenon::gpu {

// A whole block rounds one row, and writes the codes of the inputs from `first` up to `end`. A value that is
// not finite spoils the scale, and so every product of the row, as it would in 16 bits.
__device__ inline void fill_fp8_row(HalfType type, Rows in, int width, const Fp8Rows& out, int row,
                                    int first = 0, int end = 1 << 30) {
  // Zeros, for what lies past the width.
  const auto piece_at = [&](int column) {
    return to_floats(type, load_piece(in.row(row) + column, width - column));
  };
  // So that a row of zeros has a scale with an inverse.
  uint32_t largest = __float_as_uint(0x1p-100F);
  for (int column = thread() * kPieceHalves; column < width; column += threads() * kPieceHalves) {
    const Floats piece = piece_at(column);
#pragma unroll
    for (const float x : piece.values) largest = Larger()(largest, __float_as_uint(fabsf(x)));
  }
  const float scale = __uint_as_float(across_block(largest, Larger(), 0U)) / kMostFp8;
  if (thread() == 0) out.scales[row] = scale;

  constexpr int kRun = Codes{Code::kFp8}.run();
  const float inverse = 1 / scale;
  end = min(end, 2 * Fp8Rows::halves(width));
  for (int column = first + thread() * kRun; column < end; column += threads() * kRun) {
    const Floats low = piece_at(column);
    const Floats high = piece_at(column + kPieceHalves);
    Piece codes;
#pragma unroll
    for (int q = 0; q < Codes::kQuarters; ++q) {
      codes.words[q] = join(pack_fp8(low.values[2 * q] * inverse, low.values[2 * q + 1] * inverse),
                            pack_fp8(high.values[2 * q] * inverse, high.values[2 * q + 1] * inverse));
    }
    *reinterpret_cast<Piece*>(out.codes.row(row) + column / 2) = codes;
  }
}

}  // namespace tenon::gpu
