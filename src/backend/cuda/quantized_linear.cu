// Products with quantized weights. Codes reach shared memory as they are stored, and each lane decodes just
// those that it gives the matrix instruction.

#include "backend/cuda/dequantize.cuh"
#include "backend/cuda/linear.cuh"

namespace tenon::gpu {
namespace {

// In shared memory a panel has room for a block of 8-bit codes, and then a whole header for each kQuantBlock
// of its inputs.
struct QuantizedWeights : product::HalfInputs<QuantizedWeights> {
  static constexpr int kCodeHalves = Codes{Code::kInt8}.block_halves();
  static constexpr int kHeaderHalves = Codes::kMostPlanes * kTile;
  static constexpr int kPanelHalves = kCodeHalves + kDepth / kQuantBlock * kHeaderHalves;
  static constexpr int kTilesAtOnce = kBlockTiles;

  // A thread has some pieces of codes, and at most one of a header.
  template <typename S>
  class Loader {
   public:
    __device__ Loader(const Matrix& matrix, int first_channel, int first_block)
        : matrix_(matrix),
          panels_(min(kPanels, (matrix.channels - first_channel) / kTile)),
          input_(first_block * kDepth + header_place() / kHeaderHalves * kQuantBlock),
          in_group_(input_ % matrix.codes.group),
          codes_(matrix.data + matrix.panel_offset(first_channel / kTile + code_panel(0)) +
                 first_block * matrix.codes.block_halves() + code_place(0)),
          header_(matrix.data + matrix.panel_offset(first_channel / kTile + header_panel()) +
                  matrix.header_offset(input_ / matrix.codes.group) + header_place() % kHeaderHalves) {}

    __device__ void begin(Half* panels) {
      const Codes& codes = matrix_.codes;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        if (code_panel(i) >= panels_ || code_place(i) >= codes.block_halves()) continue;
        const int further = i * kStep;
        begin_fetch(fetches_[i], code_target(panels, i),
                    codes_ + matrix_.panel_offset(further / kCodeHalves) + further % kCodeHalves,
                    kPieceHalves);
      }
      codes_ += codes.block_halves();

      if (header_panel() >= panels_) return;
      const bool stored = input_ < matrix_.inputs && header_place() % kHeaderHalves < codes.planes * kTile;
      begin_fetch(header_fetch_, header_target(panels), stored ? header_ : matrix_.data,
                  stored ? kPieceHalves : 0);
      input_ += kDepth;
#pragma unroll
      for (int passed = 0; passed < kDepth; passed += kQuantBlock) {
        in_group_ += kQuantBlock;
        if (in_group_ < codes.group) continue;
        in_group_ = 0;
        header_ += codes.planes * kTile;
      }
    }

    __device__ void end(Half* panels) const {
#pragma unroll
      for (int i = 0; i < kPieces; ++i) end_fetch(fetches_[i], code_target(panels, i));
      if (header_panel() < panels_) end_fetch(header_fetch_, header_target(panels));
    }

   private:
    static constexpr int kPanels = S::kChannels / kTile;
    static constexpr int kStep = S::kSliceThreads * kPieceHalves;
    static constexpr int kPieces = kPanels * kCodeHalves / kStep;
    static constexpr int kHeadersHalves = kPanelHalves - kCodeHalves;
    static_assert(kPanels * kHeadersHalves <= kStep);

    __device__ static int own() { return thread() % S::kSliceThreads * kPieceHalves; }
    __device__ static int code_panel(int piece) { return (own() + piece * kStep) / kCodeHalves; }
    __device__ static int code_place(int piece) { return (own() + piece * kStep) % kCodeHalves; }
    __device__ static Half* code_target(Half* panels, int piece) {
      return panels + code_panel(piece) * kPanelHalves + code_place(piece);
    }
    __device__ static int header_panel() { return own() / kHeadersHalves; }
    __device__ static int header_place() { return own() % kHeadersHalves; }
    __device__ static Half* header_target(Half* panels) {
      return panels + header_panel() * kPanelHalves + kCodeHalves + header_place();
    }

    const Matrix& matrix_;
    int panels_;
    int input_;  // the first that this thread's next header is for
    int in_group_;
    const Half* codes_;
    const Half* header_;
    Fetch fetches_[kPieces] = {};
    Fetch header_fetch_ = {};
  };

  template <HalfType kType, int kPanels>
  __device__ static void read(const Matrix& matrix, const Half* panels, int input,
                              Operand (&tiles)[kPanels][kTilesAtOnce]) {
    with_decoding(matrix, [&](auto decoding) {
      using How = decltype(decoding);
#pragma unroll
      for (int index = 0; index < kPanels; ++index) {
        const Half* panel = panels + index * kPanelHalves;
        decode_tiles<kType, How::kCode, How::kInHalves>(
            panel, input, panel + kCodeHalves + input / kQuantBlock * kHeaderHalves, Codes::kMostPlanes,
            tiles[index]);
#pragma unroll
        for (Operand& tile : tiles[index]) tile = to_right(tile);
      }
    });
  }
};

}  // namespace

Status prepare_quantized_linear(const Target& target) { return product::prepare<QuantizedWeights>(target); }

Status enqueue_quantized(const Queue& queue, const Linear& op) {
  return product::enqueue_with<QuantizedWeights>(queue, op);
}

}  // namespace tenon::gpu
