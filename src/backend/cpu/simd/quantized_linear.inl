// Products with quantized weights. The registers hold one block's sums, and the totals stay in the cache.

using Code = WeightFormat::Code;

// AVX-512 has the registers for two panels and their totals. Each input is then loaded half as often, and
// loads are what limits a tile of one panel.
constexpr int kPairedPanels = HWY_TARGET == HWY_AVX3 ? 2 : 1;

// Other integer tiles take their panels in turn, so those are only as many as stream best.
int integer_panels(int rows) {
  if (kPairedPanels > 1) return rows <= 2 ? tile_panels(rows) : kPairedPanels;
  return rows <= 2 ? 4 : rows <= kTileRows ? 2 : 1;
}

// How far a lone tile prefetches ahead of itself. On Zen 3, a burst of prefetches for each block of one or
// two rows is slower than what the processor does by itself, by a tenth or more.
constexpr size_t codes_ahead(int panels) { return kFetchesFar ? stream_ahead(panels) : 1024; }
constexpr int kMostRowsUnfetched = kFetchesFar ? 0 : 2;

template <Code kCode>
constexpr size_t kBlockBytes = kQuadBytes * (kCode == Code::kInt8 ? kQuadsInBlock : kQuadsInBlock / 2);

// A block is summed in this many runs, each with a scale of its own.
template <Code kCode>
constexpr int kRuns = WeightFormat{kCode}.scales_in_group();

template <int kRows>
using Totals = float[kRows][kPanel];

HWY_INLINE PanelRow load_scales(DType type, const std::byte* from) {
  if (HWY_LIKELY(type == DType::kBF16)) return load_panel_row<DType::kBF16>(from);
  return type == DType::kF16 ? load_panel_row<DType::kF16>(from) : load_panel_row<DType::kF32>(from);
}

HWY_INLINE IntVector splat_word(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(kInts, word);
}

template <Code kCode>
HWY_INLINE PanelRow load_run_scales(DType type, const std::byte* header, int run) {
  if constexpr (kCode == Code::kNvFp4) return load_panel_row<DType::kFp8>(header + kPanel * run);
  return load_scales(type, header);
}

template <Dot kDot>
HWY_INLINE IntVector start_of(const numeric::InputBlock& input, int run) {
  return kDot == Dot::kHalves || run > 0 ? splat_word(&input.half_starts) : splat_word(&input.start);
}

HWY_INLINE IntVector look_up_fp4(IntVector nibbles) {
  alignas(16) static constexpr std::array<uint8_t, 16> kUnsigned = [] {
    std::array<uint8_t, 16> values{};
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<uint8_t>(kDoubledFp4[i] + kFp4Middle);
    return values;
  }();
  constexpr hn::Repartition<uint8_t, Ints> kBytes;
  return hn::BitCast(
      kInts, hn::TableLookupBytes(hn::LoadDup128(kBytes, kUnsigned.data()), hn::BitCast(kBytes, nibbles)));
}

template <Code kCode>
HWY_INLINE IntVector load_codes(const std::byte* block, int quad, int part) {
  const auto* words =
      reinterpret_cast<const int32_t*>(block + kQuadBytes * (kCode == Code::kInt8 ? quad : quad / 2));
  const IntVector codes = hn::LoadU(kInts, words + part * kWidth);
  if constexpr (kCode != Code::kInt8) {
    const IntVector nibbles =
        hn::And(quad % 2 == 0 ? codes : hn::ShiftRight<4>(codes), hn::Set(kInts, 0x0f0f0f0f));
    return kCode == Code::kInt4 ? nibbles : look_up_fp4(nibbles);
  }
  return kSignedBytes ? hn::Xor(codes, hn::Set(kInts, static_cast<int32_t>(0x80808080U))) : codes;
}

// One run of one block of one panel. The rows' blocks are `stride` apart.
template <Code kCode, Dot kDot, int kRows>
HWY_INLINE void add_block(const std::byte* codes, const std::byte* header, DType scale_type,
                          const numeric::InputBlock* inputs, size_t stride, Totals<kRows>& totals,
                          int run = 0) {
  constexpr int kQuads = kQuadsInBlock / kRuns<kCode>;
  IntVector sums[kRows][kPanelVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const IntVector start = start_of<kDot>(inputs[stride * row], run);
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) sums[row][part] = start;
  }
#pragma GCC unroll 8
  for (int quad = run * kQuads; quad < (run + 1) * kQuads; ++quad) {
    IntVector weights[kPanelVectors];
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) weights[part] = load_codes<kCode>(codes, quad, part);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const IntVector x = splat_word(inputs[stride * row].codes.data() + quad * kQuad);
#pragma GCC unroll 4
      for (int part = 0; part < kPanelVectors; ++part) {
        sums[row][part] = add_dots<kDot>(weights[part], x, sums[row][part]);
      }
    }
    // Otherwise GCC keeps the packed codes for their high nibbles, and spills sums to make room.
    if constexpr (kRows > 4) asm("" : "+r"(codes));
  }
  const PanelRow scales = load_run_scales<kCode>(scale_type, header, run);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const Vector scale = splat(inputs[stride * row].scale);
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) {
      float* total = totals[row] + part * kWidth;
      store(hn::MulAdd(hn::ConvertTo(kFloats, finish_dots<kDot>(sums[row][part])),
                       hn::Mul(scales.parts[part], scale), load(total)),
            total);
    }
  }
}

template <int kRows>
HWY_INLINE void subtract_zeros(const std::byte* header, DType scale_type, const numeric::InputBlock* inputs,
                               size_t stride, Totals<kRows>& totals) {
  const PanelRow scales = load_scales(scale_type, header);
  const PanelRow zeros = load_panel_row<DType::kBF16>(header + kPanel * size_of(scale_type));
#pragma GCC unroll 4
  for (int part = 0; part < kPanelVectors; ++part) {
    const Vector offset = hn::Mul(scales.parts[part], zeros.parts[part]);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      float* total = totals[row] + part * kWidth;
      store(hn::MulAdd(offset, splat(inputs[stride * row].minus_sum), load(total)), total);
    }
  }
}

template <Code kCode, Dot kDot, int kRows>
void integer_tile(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row) {
  const WeightFormat format = operands.weight.format;
  const TaskPanels panels(operands, task, tile_index, codes_ahead(task.panels));
  const auto blocks = static_cast<size_t>(ceil_div(operands.weight.inputs, kQuantBlock));
  const size_t header_bytes = kPanel * format.header_bytes();
  const size_t ahead_step = ceil_div(panels.bytes, blocks * task.tiles.size());

  const Range rows{first_row, first_row + kRows};

  alignas(kCacheLine) Totals<kRows> totals[kMostPanels];
  for (int i = 0; i < panels.count; ++i) {
    prefetch_outputs(operands, rows, task.first_panel + i * task.panel_step);
#pragma GCC unroll 24
    for (int j = 0; j < kRows * kPanel; j += kWidth)
      store(hn::Zero(kFloats), &totals[i][j / kPanel][j % kPanel]);
  }

  const numeric::InputBlock* inputs = operands.blocks_of(first_row);
  const numeric::InputBlock* const end = inputs + blocks;
  for (size_t header = 0, ahead = panels.ahead; inputs != end;) {
    size_t codes = header + header_bytes;
    for (int left = format.group; left > 0 && inputs != end; left -= kQuantBlock) {
      const std::byte* panel = panels.first;
      for (int i = 0; i < panels.count; ++i, panel += panels.step) {
        for (size_t line = 0; kRows > kMostRowsUnfetched && line < ahead_step; line += kCacheLine) {
          __builtin_prefetch(panel + ahead + line);
        }
        // Otherwise GCC broadcasts every input once for all panels, to the stack.
        asm("" : "+r"(inputs));
#pragma GCC unroll 2
        for (int run = 0; run < kRuns<kCode>; ++run) {
          add_block<kCode, kDot, kRows>(panel + codes, panel + header, format.scale_type, inputs, blocks,
                                        totals[i], run);
        }
        if (format.has_zeros)
          subtract_zeros<kRows>(panel + header, format.scale_type, inputs, blocks, totals[i]);
      }
      ++inputs;
      codes += kBlockBytes<kCode>;
      ahead += ahead_step;
    }
    header = codes;
  }
  for (int i = 0; i < panels.count; ++i) {
    finish(operands, totals[i][0], kPanel, rows, task.first_panel + i * task.panel_step);
  }
}

template <Code kCode, Dot kDot, int kRows>
struct PairedTile {
  static constexpr int kCount = kRows * kPairedPanels;
  using Panels = std::array<const std::byte*, kPairedPanels>;

  Vector totals[kCount];

  HWY_INLINE PairedTile() {
#pragma GCC unroll 12
    for (int n = 0; n < kCount; ++n) totals[n] = hn::Zero(kFloats);
  }

  // As add_block and subtract_zeros.
  HWY_INLINE void add(const Panels& panels, size_t codes, size_t header, const WeightFormat& format,
                      const numeric::InputBlock* inputs, size_t stride, int run) {
    constexpr int kQuads = kQuadsInBlock / kRuns<kCode>;
    IntVector sums[kCount];
#pragma GCC unroll 12
    for (int n = 0; n < kCount; ++n) {
      sums[n] = start_of<kDot>(inputs[stride * (n / kPairedPanels)], run);
    }
#pragma GCC unroll 8
    for (int quad = run * kQuads; quad < (run + 1) * kQuads; ++quad) {
      IntVector weights[kPairedPanels];
#pragma GCC unroll 2
      for (int i = 0; i < kPairedPanels; ++i) weights[i] = load_codes<kCode>(panels[i] + codes, quad, 0);
#pragma GCC unroll 12
      for (int n = 0; n < kCount; ++n) {
        const IntVector x = splat_word(inputs[stride * (n / kPairedPanels)].codes.data() + quad * kQuad);
        sums[n] = add_dots<kDot>(weights[n % kPairedPanels], x, sums[n]);
      }
    }
    Vector scales[kPairedPanels];
#pragma GCC unroll 2
    for (int i = 0; i < kPairedPanels; ++i)
      scales[i] = load_run_scales<kCode>(format.scale_type, panels[i] + header, run).parts[0];
#pragma GCC unroll 12
    for (int n = 0; n < kCount; ++n) {
      totals[n] = hn::MulAdd(
          hn::ConvertTo(kFloats, finish_dots<kDot>(sums[n])),
          hn::Mul(scales[n % kPairedPanels], splat(inputs[stride * (n / kPairedPanels)].scale)), totals[n]);
    }
    if (!format.has_zeros) return;
#pragma GCC unroll 12
    for (int n = 0; n < kCount; ++n) {
      const std::byte* zeros = panels[n % kPairedPanels] + header + kPanel * size_of(format.scale_type);
      totals[n] = hn::MulAdd(hn::Mul(scales[n % kPairedPanels], load_panel_row<DType::kBF16>(zeros).parts[0]),
                             splat(inputs[stride * (n / kPairedPanels)].minus_sum), totals[n]);
    }
  }
};

template <Code kCode, Dot kDot, int kRows>
void paired_tile(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row) {
  using Sums = PairedTile<kCode, kDot, kRows>;
  const WeightFormat format = operands.weight.format;
  const TaskPanels panels(operands, task, tile_index, codes_ahead(task.panels));
  const auto blocks = static_cast<size_t>(ceil_div(operands.weight.inputs, kQuantBlock));
  const size_t ahead_step = ceil_div(panels.bytes, blocks * task.tiles.size());
  const Range rows{first_row, first_row + kRows};

  for (int first = 0; first < panels.count; first += kPairedPanels) {
    typename Sums::Panels pair;
    for (int i = 0; i < kPairedPanels; ++i) {
      pair[i] = panels.at(first + i);
      prefetch_outputs(operands, rows, task.first_panel + (first + i) * task.panel_step);
    }
    Sums tile;
    const numeric::InputBlock* inputs = operands.blocks_of(first_row);
    const numeric::InputBlock* const end = inputs + blocks;
    for (size_t header = 0, ahead = panels.ahead; inputs != end;) {
      size_t codes = header + kPanel * format.header_bytes();
      for (int left = format.group; left > 0 && inputs != end; left -= kQuantBlock) {
        for (size_t line = 0; line < ahead_step; line += kCacheLine) {
          for (const std::byte* panel : pair) __builtin_prefetch(panel + ahead + line);
        }
#pragma GCC unroll 2
        for (int run = 0; run < kRuns<kCode>; ++run)
          tile.add(pair, codes, header, format, inputs, blocks, run);
        ++inputs;
        codes += kBlockBytes<kCode>;
        ahead += ahead_step;
      }
      header = codes;
    }
    alignas(kCacheLine) float totals[Sums::kCount * kPanel];
#pragma GCC unroll 12
    for (int n = 0; n < Sums::kCount; ++n) store(tile.totals[n], totals + n * kPanel);
    for (int i = 0; i < std::min(kPairedPanels, panels.count - first); ++i) {
      finish(operands, totals + i * kPanel, size_t{kPairedPanels} * kPanel, rows,
             task.first_panel + (first + i) * task.panel_step);
    }
  }
}

template <Code kCode, Dot kDot, int kRows>
constexpr auto integer_tile_for() {
  if constexpr (kPairedPanels > 1 && kRows > 2) {
    return paired_tile<kCode, kDot, kRows>;
  } else {
    return integer_tile<kCode, kDot, kRows>;
  }
}

template <int kRows, int kPanels>
void fp8_tile(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row) {
  using Sums = Tile<DType::kFp8, kRows, kPanels>;
  const MatrixView& weight = operands.weight;
  const TaskPanels panels(operands, task, tile_index, stream_ahead(kPanels));
  const size_t header_bytes = kPanel * weight.format.header_bytes();
  const size_t ahead_step = ceil_div<size_t>(kCacheLine, task.tiles.size());

  for (int first = 0; first < panels.count; first += kPanels) {
    alignas(kCacheLine) Totals<kRows> totals[kPanels] = {};
    for (int input = 0, group = 0; input < weight.inputs; input += weight.format.group, ++group) {
      const size_t offset = header_bytes * (group + 1) + size_t{kPanel} * input;
      std::array<const float*, kRows> rows;
      for (int row = 0; row < kRows; ++row) rows[row] = operands.in.row(first_row + row) + input;
      typename Sums::Panels codes;
      typename Sums::Panels ahead;
      for (int i = 0; i < kPanels; ++i) {
        codes[i] = panels.at(first + i) + offset;
        ahead[i] = panels.at(first + i) + panels.ahead + offset * ahead_step / kCacheLine;
      }
      Sums tile;
      tile.clear();
      tile.accumulate(rows, codes, std::min(weight.format.group, weight.inputs - input), ahead, ahead_step);
#pragma GCC unroll 8
      for (int i = 0; i < kPanels; ++i) {
        const PanelRow scales = load_scales(weight.format.scale_type, codes[i] - header_bytes);
#pragma GCC unroll 24
        for (int j = 0; j < kRows * kPanelVectors; ++j) {
          const int row = j / kPanelVectors;
          const int part = j % kPanelVectors;
          float* total = totals[i][row] + part * kWidth;
          store(hn::MulAdd(tile.sums[row][i].parts[part], scales.parts[part], load(total)), total);
        }
      }
    }
    for (int i = 0; i < std::min(kPanels, panels.count - first); ++i) {
      finish(operands, totals[i][0], kPanel, {first_row, first_row + kRows},
             task.first_panel + (first + i) * task.panel_step);
    }
  }
}

template <Code kCode, Dot kDot>
constexpr LinearTiles kIntegerTiles{integer_tile_for<kCode, kDot, 1>(), integer_tile_for<kCode, kDot, 2>(),
                                    integer_tile_for<kCode, kDot, 3>(), integer_tile_for<kCode, kDot, 4>(),
                                    integer_tile_for<kCode, kDot, 5>(), integer_tile_for<kCode, kDot, 6>()};

template <int kRows>
constexpr LinearTile kFp8Tile =
    few_or_many<kRows, fp8_tile<kRows, few_panels(kRows)>, fp8_tile<kRows, many_panels(kRows)>>;
constexpr LinearTiles kFp8Tiles{kFp8Tile<1>, kFp8Tile<2>, kFp8Tile<3>, kFp8Tile<4>, kFp8Tile<5>, kFp8Tile<6>};

template <bool kNativeDot>
void code_linear(const LinearOperands& operands, const LinearTask& task) {
  constexpr Dot kBounded = kNativeDot ? Dot::kNative : kBoundedDot;
  constexpr Dot kAny = kNativeDot ? Dot::kNative : Dot::kWidened;
  const WeightFormat& format = operands.weight.format;
  run_tiles(format.code == Code::kFp8     ? kFp8Tiles
            : format.code == Code::kInt4  ? kIntegerTiles<Code::kInt4, kBounded>
            : format.code == Code::kMxFp4 ? kIntegerTiles<Code::kMxFp4, kBounded>
            : format.code == Code::kNvFp4 ? kIntegerTiles<Code::kNvFp4, kAny>
            : format.bounded              ? kIntegerTiles<Code::kInt8, kBounded>
                                          : kIntegerTiles<Code::kInt8, kAny>,
            operands, task);
}
