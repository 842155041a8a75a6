// Products of many rows with 4-bit weights. Unpacking the codes is an eighth of an AVX2 tile's work, so it is
// done once for several tiles, which then read them as bytes.

// AVX-512 has a tile of its own, and on Arm this has not been timed.
constexpr bool kWidensCodes = HWY_TARGET == HWY_AVX2;
constexpr int kLeastWidenedTiles = 3;
// These many blocks stay in the first-level cache, beside a tile's inputs.
constexpr int kWidenedBlocks = 24;
// Their totals are on the stack. It is enough for a step of the default size.
constexpr int kWidenedTiles = 48;

// A block of one panel, followed by its group's header with the scales as floats.
struct alignas(kCacheLine) WidenedBlock {
  std::array<std::byte, kBlockBytes<Code::kInt8>> codes;
  std::array<std::byte, kPanelRowBytes<DType::kF32> + kPanelRowBytes<DType::kBF16>> header;
};

HWY_INLINE void widen(const WeightFormat& format, const std::byte* panel, Range blocks, WidenedBlock* out) {
  const size_t header_bytes = kPanel * format.header_bytes();
  const int blocks_in_group = ceil_div(format.group, kQuantBlock);
  for (int block = blocks.begin; block < blocks.end; ++block, ++out) {
    const int group = block / blocks_in_group;
    const std::byte* header = panel + (header_bytes + kBlockBytes<Code::kInt4> * blocks_in_group) * group;
    const std::byte* codes = panel + header_bytes * (group + 1) + kBlockBytes<Code::kInt4> * block;
#pragma GCC unroll 32
    for (int i = 0; i < kQuadsInBlock * kPanelVectors; ++i) {
      hn::StoreU(load_codes<Code::kInt4>(codes, i / kPanelVectors, i % kPanelVectors), kInts,
                 reinterpret_cast<int32_t*>(out->codes.data()) + i * kWidth);
    }
    const PanelRow scales = load_scales(format.scale_type, header);
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) {
      store(scales.parts[part], reinterpret_cast<float*>(out->header.data()) + part * kWidth);
    }
    if (format.has_zeros) {
      std::memcpy(&out->header[kPanelRowBytes<DType::kF32>], header + kPanel * size_of(format.scale_type),
                  kPanelRowBytes<DType::kBF16>);
    }
  }
}

// What the tiles of one panel have in common.
struct WidenedStretch {
  std::span<const WidenedBlock> blocks;
  size_t input_stride = 0;
  bool has_zeros = false;
  const std::byte* ahead = nullptr;  // in the next panel, and moved on by each block of each tile
  size_t ahead_step = 0;
};

template <Dot kDot, int kRows>
void widened_tile(WidenedStretch& stretch, const numeric::InputBlock* inputs, float* sums) {
  auto& totals = *reinterpret_cast<Totals<kRows>*>(sums);
  const auto [blocks, stride, has_zeros, first_ahead, ahead_step] = stretch;
  const std::byte* ahead = first_ahead;
  for (const WidenedBlock& block : blocks) {
    // With the fewest tiles, a step is up to two lines.
    __builtin_prefetch(ahead);
    __builtin_prefetch(ahead + ahead_step / 2);
    ahead += ahead_step;
    add_block<Code::kInt8, kDot, kRows>(block.codes.data(), block.header.data(), DType::kF32, inputs, stride,
                                        totals);
    if (has_zeros) subtract_zeros<kRows>(block.header.data(), DType::kF32, inputs, stride, totals);
    ++inputs;
  }
  stretch.ahead = ahead;
}

template <Dot kDot>
void widened_linear(const LinearOperands& operands, const LinearTask& task) {
  // Rows that are cut into several tiles give each at least four.
  constexpr int kLeastRows = 4;
  constexpr std::array kByRows{widened_tile<kDot, 4>, widened_tile<kDot, 5>, widened_tile<kDot, 6>};
  const WeightFormat& format = operands.weight.format;
  const TaskPanels panels(operands, task, task.tiles.begin, 0);
  const int blocks = ceil_div(operands.weight.inputs, kQuantBlock);
  const int batches = ceil_div(task.tiles.size(), kWidenedTiles);
  const auto rows_of = [&](int tile) { return share_of(operands.out.rows, task.tile_count, tile); };

  std::array<WidenedBlock, kWidenedBlocks> widened;
  alignas(kCacheLine) Totals<kWidenedTiles * kTileRows> totals;
  for (int i = 0; i < panels.count; ++i) {
    const int panel = task.first_panel + i * task.panel_step;
    WidenedStretch stretch{.input_stride = static_cast<size_t>(blocks),
                           .has_zeros = format.has_zeros,
                           .ahead = panels.at(i) + panels.bytes,
                           .ahead_step = ceil_div<size_t>(panels.bytes, blocks * task.tiles.size())};
    for (int batch = 0; batch < batches; ++batch) {
      const Range tiles = share_of(task.tiles.size(), batches, batch) + task.tiles.begin;
      const Range rows{rows_of(tiles.begin).begin, rows_of(tiles.end - 1).end};
      std::memset(totals, 0, sizeof totals[0] * rows.size());
      for (int first = 0; first < blocks; first += kWidenedBlocks) {
        const Range some{first, std::min(blocks, first + kWidenedBlocks)};
        widen(format, panels.at(i), some, widened.data());
        stretch.blocks = std::span(widened).first(some.size());
        for (int tile = tiles.begin; tile < tiles.end; ++tile) {
          const Range own = rows_of(tile);
          if (some.end == blocks) prefetch_outputs(operands, own, panel);
          kByRows[own.size() - kLeastRows](stretch, operands.blocks_of(own.begin) + first,
                                           totals[own.begin - rows.begin]);
        }
      }
      finish(operands, totals[0], kPanel, rows, panel);
    }
  }
}

template <bool kNativeDot>
void quantized_linear(const LinearOperands& operands, const LinearTask& task) {
  if constexpr (kWidensCodes) {
    if (operands.weight.format.code == Code::kInt4 && task.tiles.size() >= kLeastWidenedTiles) {
      widened_linear<kNativeDot ? Dot::kNative : kBoundedDot>(operands, task);
      return;
    }
  }
  code_linear<kNativeDot>(operands, task);
}
