#include "backend/cpu/cpu_backend.h"

#include "backend/cpu/panels.h"
#include "backend/cpu/quantized_panels.h"

namespace tenon {
namespace {

// A block of input rows is read once for each panel, so it should stay in the second-level cache. But every
// block reads all the weights again, so there is a floor.
constexpr size_t kRowBlockBytes = size_t{256} * 1024;
constexpr int kLeastBlockTiles = 4;

}  // namespace

void CpuBackend::pack(MatrixView matrix, Range channels, const std::byte* rows) {
  if (matrix.format.is_quantized()) {
    cpu::pack_quantized_panels(matrix, channels, quantized_rows(matrix, rows));
  } else {
    cpu::pack_panels(matrix, channels, rows);
  }
}

void CpuBackend::unpack(MatrixView matrix, int channel, float* out) {
  (matrix.format.is_quantized() ? cpu::unpack_quantized_channel : cpu::unpack_channel)(matrix, channel, out);
}

// Fewer than `least_rows` are not worth handing to another thread.
template <typename Function>
void CpuBackend::for_row_ranges(int rows, int least_rows, const Function& function) {
  const int tasks = std::clamp(rows / least_rows, 1, 2 * pool_.size());
  pool_.run(tasks, [&](int task, int /*thread*/) { function(share_of(rows, tasks, task)); });
}

void CpuBackend::norm(const NormOperands& operands) {
  for_row_ranges(operands.out.rows, 8, [&](Range rows) { kernels_.norm(operands, rows); });
}

void CpuBackend::write_cache(const CacheWriteOperands& operands) {
  for_row_ranges(operands.qkv.rows, 2, [&](Range rows) { kernels_.write_cache(operands, rows); });
}

void CpuBackend::linear(const LinearOperands& operands) {
  const WeightFormat& format = operands.weight.format;
  size_t tile_bytes = sizeof(float) * cpu::kTileRows * static_cast<size_t>(operands.in.width);
  if (format.is_integer()) {
    for_row_ranges(operands.out.rows, 4, [&](Range rows) { kernels_.quantize_inputs(operands, rows); });
    tile_bytes = sizeof(numeric::InputBlock) * cpu::kTileRows * ceil_div(operands.in.width, kQuantBlock);
  }
  const auto kernel = format.is_quantized() ? kernels_.code_linear : kernels_.linear;
  const int tiles = ceil_div(operands.out.rows, cpu::kTileRows);
  const int blocks =
      ceil_div(tiles, std::max(kLeastBlockTiles, static_cast<int>(kRowBlockBytes / tile_bytes)));

  // A task's panels lie far apart and the next task's follow them, so each thread reads a few long streams.
  const int panels = format.is_integer() ? kernels_.integer_panels(operands.out.rows)
                                         : kernels_.tile_panels(operands.out.rows / tiles);
  const int all_panels = operands.weight.channels / kPanel;
  const int groups = std::min(all_panels, round_up(ceil_div(all_panels, panels), pool_.size()));
  pool_.run(blocks * groups, [&](int task, int /*thread*/) {
    kernel(operands, {share_of(tiles, blocks, task / groups), tiles, task % groups, groups, panels});
  });
}

void CpuBackend::attend(const AttentionOperands& operands) {
  attention_.plan(operands, pool_.size());
  pool_.run(attention_.size(), [&](int task, int /*thread*/) { attention_.run(kernels_, operands, task); });
}

}  // namespace tenon
