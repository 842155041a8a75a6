// Products with packed weights, and their epilogues.

// A thread of Zen 3 reads memory fastest from about six places at once, with little prefetching. One of Ice
// Lake does from six with 8 KiB on the way, and one of Zen 5 from two with as much. The instruction set and
// the maker stand in for the processor.
constexpr bool kFetchesFar = HWY_TARGET == HWY_AVX3;
constexpr int kMostPanels = 6;

bool prefers_few_streams() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

constexpr int many_panels(int rows) { return std::min(kMostPanels, panels_that_fit(rows)); }
constexpr int few_panels(int rows) { return kFetchesFar && rows <= 2 ? 2 : many_panels(rows); }

int tile_panels(int rows) { return prefers_few_streams() ? few_panels(rows) : many_panels(rows); }

// How far a lone tile prefetches ahead of itself, in each of its panels.
constexpr size_t stream_ahead(int panels) { return kFetchesFar ? 8192 / panels : 256; }

void finish_gated(const LinearOperands& operands, const float* scales, const float* sums, size_t stride,
                  Range rows, int panel) {
  constexpr hn::CappedTag<float, kGateGroup> kGroup;
  const float* bias = operands.bias != nullptr ? operands.bias + panel * kPanel : nullptr;
  for (int row = rows.begin; row < rows.end; ++row, sums += stride) {
    for (size_t i = 0; i < kGateGroup; i += hn::MaxLanes(kGroup)) {
      auto gate = hn::LoadU(kGroup, sums + i);
      auto up = hn::LoadU(kGroup, sums + kGateGroup + i);
      if (scales != nullptr) {
        gate = hn::Mul(gate, hn::LoadU(kGroup, scales + panel * kPanel + i));
        up = hn::Mul(up, hn::LoadU(kGroup, scales + panel * kPanel + kGateGroup + i));
      }
      if (bias != nullptr) {
        gate = hn::Add(gate, hn::LoadU(kGroup, bias + i));
        up = hn::Add(up, hn::LoadU(kGroup, bias + kGateGroup + i));
      }
      if (operands.activation == Activation::kGegelu) {
        const auto limit = hn::Set(kGroup, operands.limit);
        gate = at_most(gate, limit);
        up = hn::Add(at_most(at_least(up, hn::Neg(limit)), limit), hn::Set(kGroup, 1.0F));
      }
      hn::StoreU(hn::Mul(activate(kGroup, operands.activation, gate), up), kGroup,
                 operands.out.row(row) + panel * kGateGroup + i);
    }
  }
}

void finish_plain(const LinearOperands& operands, const float* scales, const float* sums, size_t stride,
                  Range rows, int panel) {
  for (int row = rows.begin; row < rows.end; ++row, sums += stride) {
    for (int i = 0; i < kPanel; i += kWidth) {
      const int channel = panel * kPanel + i;
      Vector y = load(sums + i);
      if (scales != nullptr) y = hn::Mul(y, load(scales + channel));
      if (operands.bias != nullptr) y = hn::Add(y, load(operands.bias + channel));
      y = hn::Mul(activate(kFloats, operands.activation, y), splat(operands.scale));
      if (operands.residual.data != nullptr) y = hn::Add(y, load(operands.residual.row(row) + channel));
      store(y, operands.out.row(row) + channel);
    }
  }
}

HWY_INLINE void finish(const LinearOperands& operands, float* sums, size_t stride, Range rows, int panel) {
  const float* scales = operands.channel_scales;
  if (operands.adapt != nullptr) {
    operands.adapt(operands, sums, stride, rows, panel);
    scales = nullptr;
  }
  (operands.gated ? finish_gated : finish_plain)(operands, scales, sums, stride, rows, panel);
}

// A tile's rows lie far apart, and no hardware prefetcher follows them.
HWY_INLINE void prefetch_outputs(const LinearOperands& operands, Range rows, int panel) {
  const int column = panel * (operands.gated ? kGateGroup : kPanel);
  for (int row = rows.begin; row < rows.end; ++row) {
    prefetch_to_write(operands.out.row(row) + column);
    if (operands.residual.data != nullptr) __builtin_prefetch(operands.residual.row(row) + column);
  }
}

// A task's panels, as one of its tiles reads them.
struct TaskPanels {
  size_t bytes;
  const std::byte* first;
  size_t step;
  int count;
  // Where prefetching begins, from a panel's start. Several tiles read a panel from the cache, and between
  // them fetch the next one, each its share.
  size_t ahead;

  HWY_INLINE TaskPanels(const LinearOperands& operands, const LinearTask& task, int tile_index,
                        size_t lone_ahead)
      : bytes(operands.weight.panel_bytes()),
        first(operands.weight.data + bytes * task.first_panel),
        step(bytes * task.panel_step),
        count(std::min(task.panels,
                       ceil_div(operands.weight.channels / kPanel - task.first_panel, task.panel_step))),
        ahead(task.tiles.size() == 1 ? lone_ahead
                                     : bytes + bytes / task.tiles.size() * (tile_index - task.tiles.begin)) {}

  // Past the last panel, it is computed again and dropped.
  HWY_INLINE const std::byte* at(int index) const { return first + step * std::min(index, count - 1); }
};

template <DType kType, Pairs kPairs, int kRows, int kPanels>
void linear_tile(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row) {
  using Sums = Tile<kType, kRows, kPanels, kPairs>;
  const TaskPanels panels(operands, task, tile_index, stream_ahead(kPanels));
  const size_t ahead_step = ceil_div<size_t>(kCacheLine, task.tiles.size());

  std::array<const float*, kRows> rows;
  const RowsView& in = kPairs == Pairs::kNone ? operands.in : operands.rounded;
  for (int row = 0; row < kRows; ++row) rows[row] = in.row(first_row + row);
  const int depth = ceil_div(operands.weight.inputs, kPairs == Pairs::kNone ? 1 : 2);

  for (int first = 0; first < panels.count; first += kPanels) {
    typename Sums::Panels weights;
    typename Sums::Panels ahead;
    for (int i = 0; i < kPanels; ++i) {
      weights[i] = panels.at(first + i);
      ahead[i] = weights[i] + panels.ahead;
    }
    if constexpr (kPanels == 1)
      prefetch_outputs(operands, {first_row, first_row + kRows}, task.first_panel + first * task.panel_step);
    Sums tile;
    tile.clear();
    tile.accumulate(rows, weights, depth, ahead, ahead_step);

    constexpr size_t kStride = size_t{kPanels} * kPanel;
    alignas(kCacheLine) float sums[kRows * kStride];
    tile.save(sums, kStride);
    for (int i = 0; i < std::min(kPanels, panels.count - first); ++i) {
      finish(operands, sums + i * kPanel, kStride, {first_row, first_row + kRows},
             task.first_panel + (first + i) * task.panel_step);
    }
  }
}

using LinearTile = void (*)(const LinearOperands&, const LinearTask&, int tile_index, int first_row);
// By the number of rows, less one.
using LinearTiles = std::array<LinearTile, kTileRows>;

template <int kRows, LinearTile kFew, LinearTile kMany>
void few_or_many(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row) {
  (task.panels <= few_panels(kRows) ? kFew : kMany)(operands, task, tile_index, first_row);
}

template <DType kType, Pairs kPairs, int kRows>
constexpr LinearTile kLinearTile = few_or_many<kRows, linear_tile<kType, kPairs, kRows, few_panels(kRows)>,
                                               linear_tile<kType, kPairs, kRows, many_panels(kRows)>>;

template <DType kType, Pairs kPairs = Pairs::kNone>
constexpr LinearTiles kLinearTiles{kLinearTile<kType, kPairs, 1>, kLinearTile<kType, kPairs, 2>,
                                   kLinearTile<kType, kPairs, 3>, kLinearTile<kType, kPairs, 4>,
                                   kLinearTile<kType, kPairs, 5>, kLinearTile<kType, kPairs, 6>};

void run_tiles(const LinearTiles& by_rows, const LinearOperands& operands, const LinearTask& task) {
  for (int tile = task.tiles.begin; tile < task.tiles.end; ++tile) {
    const Range rows = share_of(operands.out.rows, task.tile_count, tile);
    by_rows[rows.size() - 1](operands, task, tile, rows.begin);
  }
}

template <Pairs kPairs>
HWY_INLINE void round_row(const float* from, int width, float* to) {
  constexpr hn::RebindToUnsigned<Floats> kWords;
  constexpr hn::Rebind<uint16_t, Floats> kShorts;
  const auto least = hn::Set(kInts, int32_t{numeric::kLeastBf16Factor} << 16);
  for (int i = 0; i < width; i += kWidth) {
    Vector x =
        keep_first(width - i, hn::BitCast(kFloats, round_to_bf16(kWords, from + i)), hn::Zero(kFloats));
    x = hn::IfThenZeroElse(hn::RebindMask(kFloats, hn::Lt(hn::BitCast(kInts, hn::Abs(x)), least)), x);
    if constexpr (kPairs == Pairs::kNative) {
      hn::StoreU(hn::DemoteTo(kShorts, hn::BitCast(kInts, hn::ShiftRight<16>(hn::BitCast(kWords, x)))),
                 kShorts, reinterpret_cast<uint16_t*>(to) + i);
    } else {
      store(hn::Shuffle2301(x), to + i);
    }
  }
}

template <Pairs kPairs>
void round_inputs(const LinearOperands& operands, Range rows) {
  for (int row = rows.begin; row < rows.end; ++row)
    round_row<kPairs>(operands.in.row(row), operands.in.width, operands.rounded.row(row));
}

template <Pairs kPairs>
void linear(const LinearOperands& operands, const LinearTask& task) {
  const DType type = operands.weight.type;
  run_tiles(type == DType::kF32   ? kLinearTiles<DType::kF32>
            : type == DType::kF16 ? kLinearTiles<DType::kF16>
                                  : kLinearTiles<DType::kF32, kPairs>,
            operands, task);
}
