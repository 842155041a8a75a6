#include "backend/cpu/product_tasks.h"

#include <algorithm>
#include "base/bytes.h"

namespace tenon::cpu {
namespace {

// A block of input rows is read once for each panel, so it should stay in the second-level cache. But every
// block reads all the weights again, so there is a floor, which is higher for many bytes of floats.
constexpr size_t kRowBlockBytes = size_t{256} * 1024;
constexpr int kLeastBlockTiles = 4;
constexpr int kLeastTilesOfLargeFloats = 22;

// Weights this small reach every core from the shared cache, so each thread may as well keep rows of its own
// from one op to the next, which then never cross between cores.
constexpr size_t kSmallWeightBytes = 4 * kMiB;
constexpr int kLeastOwnTiles = 8;

int blocks_of(const Kernels& kernels, const LinearOperands& operands, int tiles, int threads) {
  const MatrixView& weight = operands.weight;
  const size_t row_bytes =
      weight.format.has_integer_products()
          ? sizeof(numeric::InputBlock) * ceil_div(operands.in.width, kQuantBlock)
          : (weight.rounds_inputs() ? kernels.rounded_bytes : sizeof(float)) * operands.in.width;
  const bool is_small = weight.panel_bytes() * (weight.channels / kPanel) <= kSmallWeightBytes;
  const int least = is_small || weight.format.is_quantized() ? kLeastBlockTiles : kLeastTilesOfLargeFloats;
  const int blocks = ceil_div(
      tiles, std::clamp(static_cast<int>(kRowBlockBytes / (row_bytes * kTileRows)), least, kMostBlockTiles));
  return is_small && tiles >= kLeastOwnTiles * threads ? round_up(blocks, threads) : blocks;
}

// A task's panels lie far apart and the next task's follow them, so each thread reads a few long streams.
int groups_of(int all_panels, int panels, int threads) {
  return std::min(all_panels, round_up(ceil_div(all_panels, panels), threads));
}

}  // namespace

ProductTasks::ProductTasks(const Kernels& kernels, const LinearOperands& operands, int threads)
    : operands_(operands),
      kernel_(operands.weight.format.is_quantized() ? kernels.quantized_linear : kernels.linear),
      tiles_(ceil_div(operands.out.rows, kTileRows)),
      blocks_(blocks_of(kernels, operands, tiles_, threads)),
      panels_(operands.weight.format.has_integer_products()
                  ? kernels.integer_panels(operands.out.rows)
                  : kernels.tile_panels(ceil_div(operands.out.rows, tiles_))),
      groups_(groups_of(operands.weight.channels / kPanel, panels_, threads)) {}

}  // namespace tenon::cpu
