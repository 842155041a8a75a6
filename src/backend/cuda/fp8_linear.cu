// Products of FP8 weights and FP8 inputs on mma.sync, from sm_89 on.

#include "backend/cuda/dequantize.cuh"
#include "backend/cuda/linear.cuh"

namespace tenon::gpu {
namespace {

// In shared memory a panel has a pair of blocks of codes, and then the two planes of its scales.
struct Fp8Weights {
  static constexpr bool kFp8Inputs = true;
  static constexpr int kBlocks = 2;
  static constexpr int kBlockHalves = Codes{Code::kFp8}.block_halves();
  static constexpr int kCodeHalves = kBlocks * kBlockHalves;
  static constexpr int kPlanes = 2;
  static constexpr int kPanelHalves = kCodeHalves + kPlanes * kTile;

  // These cards all have asynchronous copies, so nothing waits in registers.
  template <typename S>
  class Loader {
   public:
    __device__ Loader(const Matrix& matrix, int first_channel, int first_block)
        : matrix_(matrix),
          panels_(min(S::kChannels / kTile, (matrix.channels - first_channel) / kTile)),
          panel_halves_(static_cast<int>(matrix.panel_offset(1))),
          first_panel_(matrix.data + matrix.panel_offset(first_channel / kTile)),
          block_(first_block) {}

    __device__ void begin(Half* panels) {
      const int own = thread() % S::kSliceThreads * kPieceHalves;
      const int stored = (matrix_.blocks() - block_) * kBlockHalves;
#pragma unroll 1
      for (int at = own; at < panels_ * kCodeHalves; at += S::kSliceThreads * kPieceHalves) {
        const int place = at % kCodeHalves;
        fetch(panels, at / kCodeHalves, place, block_ * kBlockHalves + place, place < stored);
      }
      if (const int panel = own / (kPlanes * kTile); panel < panels_) {
        const int place = own % (kPlanes * kTile);
        fetch(panels, panel, kCodeHalves + place,
              matrix_.header_offset(block_ * kDepth / matrix_.codes.group) + place,
              place < matrix_.codes.planes * kTile);
      }
      block_ += kBlocks;
    }

    __device__ void end(Half* /*panels*/) const {}

   private:
    // Zeros, if the piece is not stored.
    __device__ void fetch(Half* panels, int panel, int to, int from, bool is_stored) const {
      Fetch unused;
      begin_fetch(unused, panels + panel * kPanelHalves + to,
                  first_panel_ + (panel * panel_halves_ + (is_stored ? from : 0)),
                  is_stored ? kPieceHalves : 0);
    }

    const Matrix& matrix_;
    int panels_;
    int panel_halves_;
    const Half* first_panel_;
    int block_;
  };

  template <HalfType kType, int kRows, int kPanels>
  __device__ static void add_step(const Matrix& /*matrix*/, const Half* rows, int first_row,
                                  const Half* panels, Sums (&sums)[kRows][kPanels]) {
    constexpr int kSlices = kDepth / kTile;
#pragma unroll
    for (int j = 0; j < kPanels; ++j) {
      const Half* panel = panels + j * kPanelHalves;
      Sums parts[kRows] = {};
      // Unrolled, it would take registers that the largest tile does not have.
#pragma unroll 1
      for (int k = 0; k < kSlices; ++k) {
        const Operand weights = to_right(load_runs(panel + k * kCodeHalves / kSlices));
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          multiply_add_fp8(parts[i], load_left(rows, first_row + i * kTile, k * kTile), weights);
      }
#pragma unroll
      for (int n = 0; n < Sums::kCount; ++n) {
        const Half* header = panel + kCodeHalves + lane_column() + column_of(n);
        const float scale = Step::read(Code::kFp8, header, kPlanes).scale;
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          sums[i][j].values[n] = fmaf(parts[i].values[n], scale, sums[i][j].values[n]);
      }
    }
  }
};

}  // namespace

Status prepare_fp8_linear(const Target& target) { return product::prepare<Fp8Weights>(target); }

Status enqueue_with_fp8(const Queue& queue, const Linear& op) {
  return product::enqueue_with<Fp8Weights>(queue, op);
}

}  // namespace tenon::gpu
