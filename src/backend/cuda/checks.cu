// What the start-up check needs to compare kernels without a second copy of their results.

#include "backend/cuda/kernels.cuh"
#include "backend/cuda/threads.cuh"

namespace tenon::gpu {
namespace {

constexpr int kThreads = 512;

__global__ void __launch_bounds__(kThreads) noise(const Noise op) {
  follow_previous_kernel();
  const uint64_t stream = random_at(op.seed, block_x());
  for (int column = thread(); column < op.width; column += threads()) {
    const auto whole = static_cast<float>(static_cast<int32_t>(random_at(stream, column)));
    const bool is_zero = op.sparse && static_cast<int>(random_at(~stream, column / kPairDepth) %
                                                       kPairDepth) != column % kPairDepth;
    op.out.row(block_x())[column] = to_half(op.type, is_zero ? 0 : whole * 0x1p-31F * op.reach);
  }
}

__global__ void __launch_bounds__(kThreads) digest(const Digest op) {
  follow_previous_kernel();
  uint64_t sum = 0;
  for (int row = block_x(); row < op.rows; row += static_cast<int>(gridDim.x)) {
    const uint64_t stream = random_at(0, row);
    for (int column = thread() * kPieceHalves; column < op.width; column += threads() * kPieceHalves) {
      const Piece piece = load_piece(op.in.row(row) + column, op.width - column);
#pragma unroll
      for (int i = 0; i < 4; ++i) sum += random_at(stream + piece.words[i], column + i);
    }
  }
  sum = across_block(sum, Plus(), uint64_t{0});
  if (thread() == 0) op.parts[block_x()] = sum;
}

}  // namespace

Status prepare_checks() {
  return first_failure({load_kernel(noise, 0), load_kernel(digest, kBlockScratch<uint64_t>)});
}

Status enqueue(const Queue& queue, const Noise& op) {
  return launch(queue, noise, dim3(op.rows), threads_for(op.width / kPieceHalves, kThreads), 0, op);
}

Status enqueue(const Queue& queue, const Digest& op) {
  return launch(queue, digest, dim3(clamped(op.rows, 0, Digest::kMostParts)),
                threads_for(op.width / kPieceHalves, kThreads), kBlockScratch<uint64_t>, op);
}

}  // namespace tenon::gpu
