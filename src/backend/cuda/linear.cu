// Products with 16-bit weights, and the way to every other kind.

#include "backend/cuda/linear.cuh"

namespace tenon::gpu {
namespace {

struct PlainWeights : product::HalfInputs<PlainWeights> {
  static constexpr int kPanelHalves = kTile * kDepth;
  static constexpr int kTilesAtOnce = 1;

  template <typename S>
  class Loader {
   public:
    __device__ Loader(const Matrix& matrix, int first_channel, int first_block)
        : matrix_(matrix),
          channels_(matrix.channels - first_channel - Own::first()),
          next_(matrix.data +
                matrix.offset(first_channel + Own::first(), first_block * kDepth + Own::column())) {}

    __device__ void begin(Half* panels) {
#pragma unroll
      for (int i = 0; i < Own::kPieces; ++i) {
        const int further = i * Own::kStep;
        if (further / kTile * kTile >= channels_) continue;
        begin_fetch(fetches_[i], Own::place(panels, i), next_ + matrix_.offset(further, 0), kPieceHalves);
      }
      next_ += kPanelHalves;
    }

    __device__ void end(Half* panels) const {
#pragma unroll
      for (int i = 0; i < Own::kPieces; ++i) end_fetch(fetches_[i], Own::place(panels, i));
    }

   private:
    using Own = product::Lines<S, S::kChannels>;

    const Matrix& matrix_;
    int channels_;  // how many are left, from this thread's first
    const Half* next_;
    Fetch fetches_[Own::kPieces] = {};
  };

  template <HalfType kType, int kPanels>
  __device__ static void read(const Matrix& /*matrix*/, const Half* panels, int input,
                              Operand (&tiles)[kPanels][kTilesAtOnce]) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) tiles[panel][0] = load_right(panels, panel * kTile, input);
  }
};

}  // namespace

Status prepare_linear(const Target& target) { return product::prepare<PlainWeights>(target); }

Variants variants_of(const Target& target, const Linear& op) {
  Variants variants;
  product::add_variants<PlainWeights>(variants);
  if constexpr (hopper::kIsBuilt) {
    if (target.encode_tensor_map != nullptr) hopper::add_variants(variants, op);
  }
  return variants;
}

Status enqueue(const Queue& queue, const Linear& operands) {
  Linear op = operands;
  if (op.rows == 0 || op.weight.channels == 0) return kSuccess;
  // Each block of the product can round a lone row for itself in less time than a launch takes.
  if (op.fills_fp8 && op.rows > 1) {
    if (const Status status = enqueue_fp8_rows(queue, op); status != kSuccess) return status;
    op.fills_fp8 = false;
  }
  if constexpr (hopper::kIsBuilt) {
    if (op.variant >= hopper::kFirstVariant) return hopper::enqueue(queue, op);
  }
  if (op.fp8.scales != nullptr) return enqueue_with_fp8(queue, op);
  if (op.weight.codes.code != Code::kPlain) return enqueue_quantized(queue, op);
  return product::enqueue_with<PlainWeights>(queue, op);
}

}  // namespace tenon::gpu
