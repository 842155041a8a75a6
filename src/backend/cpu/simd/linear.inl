// Products with packed weights.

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
constexpr int few_panels(int rows) { return !kFetchesFar ? many_panels(rows) : rows <= 2 ? 2 : 4; }

int tile_panels(int rows) { return prefers_few_streams() ? few_panels(rows) : many_panels(rows); }

// How far a lone tile prefetches ahead of itself, in each of its panels.
constexpr size_t stream_ahead(int panels) { return kFetchesFar ? 8192 / panels : 256; }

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
      : TaskPanels(operands, task, tile_index, lone_ahead, operands.weight.panel_bytes()) {}

  // For tiles that take `part_bytes` of each panel at a time.
  HWY_INLINE TaskPanels(const LinearOperands& operands, const LinearTask& task, int tile_index,
                        size_t lone_ahead, size_t part_bytes)
      : bytes(operands.weight.panel_bytes()),
        first(operands.weight.data + bytes * task.first_panel),
        step(bytes * task.panel_step),
        count(std::min(task.panels,
                       ceil_div(operands.weight.channels / kPanel - task.first_panel, task.panel_step))),
        ahead(task.tiles.size() == 1
                  ? lone_ahead
                  : part_bytes + part_bytes / task.tiles.size() * (tile_index - task.tiles.begin)) {}

  // Past the last panel, it is computed again and dropped.
  HWY_INLINE const std::byte* at(int index) const { return first + step * std::min(index, count - 1); }
};

// Some of a product's inputs, counted in rows of a panel.
struct DepthPart {
  static constexpr size_t kStride = size_t{kMostPanels} * kPanel;

  Range rows;
  bool is_last = true;
  float* sums = nullptr;  // one tile's, from the parts before
};

template <DType kType, Pairs kPairs, int kRows, int kPanels>
void linear_tile(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row,
                 const DepthPart& part) {
  using Sums = Tile<kType, kRows, kPanels, kPairs>;
  const TaskPanels panels(operands, task, tile_index, stream_ahead(kPanels),
                          kPanelRowBytes<kType> * part.rows.size());
  const size_t ahead_step = ceil_div<size_t>(kCacheLine, task.tiles.size());

  std::array<const float*, kRows> rows;
  const RowsView& in = kPairs == Pairs::kNone ? operands.in : operands.rounded;
  for (int row = 0; row < kRows; ++row) rows[row] = in.row(first_row + row) + part.rows.begin * Sums::kHalves;

  for (int first = 0; first < panels.count; first += kPanels) {
    typename Sums::Panels weights;
    for (int i = 0; i < kPanels; ++i)
      weights[i] = panels.at(first + i) + kPanelRowBytes<kType> * part.rows.begin;
    if (kPanels == 1 && part.is_last)
      prefetch_outputs(operands, {first_row, first_row + kRows}, task.first_panel + first * task.panel_step);
    float* sums = part.sums + first * kPanel;
    Sums tile;
    if (part.rows.begin == 0) {
      tile.clear();
    } else {
      tile.restore(sums, DepthPart::kStride);
    }
    tile.accumulate(rows, weights, part.rows.size(), weights, ahead_step, panels.ahead);
    tile.save(sums, DepthPart::kStride);
    for (int i = 0; part.is_last && i < std::min(kPanels, panels.count - first); ++i) {
      finish(operands, sums + i * kPanel, DepthPart::kStride, {first_row, first_row + kRows},
             task.first_panel + (first + i) * task.panel_step);
    }
  }
}

template <typename... More>
using TileOf = void (*)(const LinearOperands&, const LinearTask&, int tile_index, int first_row,
                        const More&...);
using LinearTile = TileOf<>;
// By the number of rows, less one.
using LinearTiles = std::array<LinearTile, kTileRows>;

template <int kRows, auto kFew, auto kMany, typename... More>
void few_or_many(const LinearOperands& operands, const LinearTask& task, int tile_index, int first_row,
                 const More&... more) {
  (task.panels <= few_panels(kRows) ? kFew : kMany)(operands, task, tile_index, first_row, more...);
}

template <DType kType, Pairs kPairs, int kRows>
constexpr TileOf<DepthPart> kPlainTile =
    few_or_many<kRows, linear_tile<kType, kPairs, kRows, few_panels(kRows)>,
                linear_tile<kType, kPairs, kRows, many_panels(kRows)>, DepthPart>;

template <DType kType, Pairs kPairs = Pairs::kNone>
constexpr std::array kPlainTiles{kPlainTile<kType, kPairs, 1>, kPlainTile<kType, kPairs, 2>,
                                 kPlainTile<kType, kPairs, 3>, kPlainTile<kType, kPairs, 4>,
                                 kPlainTile<kType, kPairs, 5>, kPlainTile<kType, kPairs, 6>};

void run_tiles(const LinearTiles& by_rows, const LinearOperands& operands, const LinearTask& task) {
  for (int tile = task.tiles.begin; tile < task.tiles.end; ++tile) {
    const Range rows = share_of(operands.out.rows, task.tile_count, tile);
    by_rows[rows.size() - 1](operands, task, tile, rows.begin);
  }
}

template <Pairs kPairs>
void round_inputs(const LinearOperands& operands, Range rows) {
  for (int row = rows.begin; row < rows.end; ++row)
    round_row<kPairs>(operands.in.row(row), operands.in.width, operands.rounded.row(row));
}

// Several tiles take a deep panel in parts, so that the part in use and the one being fetched stay in the
// second-level cache. Each sum is still one chain.
template <Pairs kPairs>
void linear(const LinearOperands& operands, const LinearTask& task) {
  constexpr int kMostDepth = 512;
  const DType type = operands.weight.type;
  const auto& by_rows = type == DType::kF32   ? kPlainTiles<DType::kF32>
                        : type == DType::kF16 ? kPlainTiles<DType::kF16>
                                              : kPlainTiles<DType::kF32, kPairs>;
  const int depth = ceil_div(operands.weight.inputs, type == DType::kBF16 ? 2 : 1);
  const int parts = task.tiles.size() > 1 ? ceil_div(depth, kMostDepth) : 1;
  alignas(kCacheLine) float sums[kMostBlockTiles][kTileRows * DepthPart::kStride];
  for (int part = 0; part < parts; ++part) {
    for (int tile = task.tiles.begin; tile < task.tiles.end; ++tile) {
      const Range rows = share_of(operands.out.rows, task.tile_count, tile);
      by_rows[rows.size() - 1](
          operands, task, tile, rows.begin,
          {share_of(depth, parts, part), part + 1 == parts, sums[parts > 1 ? tile - task.tiles.begin : 0]});
    }
  }
}
