// Paged attention, one segment of positions and one register tile of queries at a time.

constexpr int kSegment = numeric::kSegment;
constexpr int kSegmentTiles = kSegment / kPanel;

// A power of two, so that it divides a segment's tiles and the usual heads' panels.
constexpr int attention_panels(int rows) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(4, panels_that_fit(rows)))));
}

// See host::partial_floats.
constexpr int kMaxAt = 0;
constexpr int kSumAt = 1;
constexpr int kValuesAt = host::kPartialHeader;
constexpr size_t kPartialStride = host::partial_floats(host::kMaxHeadSize);

using SegmentTiles = std::array<const std::byte*, kSegmentTiles>;

// One head's cache for one segment.
struct Segment {
  int head_size = 0;
  size_t key_bytes = 0;
  SegmentTiles tiles{};
  SegmentTiles next_tiles{};  // what this thread will read next
};

// Up to kTileRows queries at work on one segment. Positions count from the segment's start.
struct QueryTile {
  std::array<const float*, kTileRows> queries;
  std::array<Range, kTileRows> visible;
  alignas(kCacheLine) float weights[kTileRows][kSegment];
  alignas(kCacheLine) float partials[kTileRows][kPartialStride];
};

// Meanwhile fetches the values of the same tiles.
template <DType kType, int kRows>
void score(const Segment& segment, Range tiles, QueryTile& work) {
  constexpr int kPanels = attention_panels(kRows);
  using Sums = Tile<kType, kRows, kPanels>;
  std::array<const float*, kRows> rows;
  std::copy_n(work.queries.begin(), kRows, rows.begin());
  for (int first = tiles.begin / kPanels * kPanels; first < tiles.end; first += kPanels) {
    typename Sums::Panels keys;
    typename Sums::Panels values;
    for (int i = 0; i < kPanels; ++i) {
      keys[i] = segment.tiles[first + i];
      values[i] = keys[i] + segment.key_bytes;
    }
    Sums tile;
    tile.clear();
    tile.accumulate(rows, keys, segment.head_size, values, kCacheLine);
    tile.save(&work.weights[0][first * kPanel], kSegment);
  }
}

// Adds the weighted values at `positions` to kRows partials. Meanwhile fetches the next segment's keys.
template <DType kType, int kRows>
void add_values(const Segment& segment, Range positions, int first_row, QueryTile& work) {
  constexpr int kPanels = attention_panels(kRows);
  using Sums = Tile<kType, kRows, kPanels>;
  const int panel_count = ceil_div(segment.head_size, kPanel);
  for (int first = 0; first < panel_count; first += kPanels) {
    float* sums = &work.partials[first_row][kValuesAt + first * kPanel];
    Sums tile;
    tile.restore(sums, kPartialStride);
    for (int position = positions.begin; position < positions.end;) {
      const int index = position / kPanel;
      const int depth = std::min(positions.end, (index + 1) * kPanel) - position;
      std::array<const float*, kRows> rows;
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) rows[row] = &work.weights[first_row + row][position];
      typename Sums::Panels values;
      typename Sums::Panels ahead;
#pragma GCC unroll 8
      for (int i = 0; i < kPanels; ++i) {
        const size_t offset =
            kPanelRowBytes<kType> * (std::min(first + i, panel_count - 1) * kPanel + position % kPanel);
        values[i] = segment.tiles[index] + segment.key_bytes + offset;
        ahead[i] = segment.next_tiles[index] + offset;
      }
      tile.accumulate(rows, values, depth, ahead, kCacheLine);
      position += depth;
    }
    tile.save(sums, kPartialStride);
  }
}

// Turns one query's scores into weights, and starts its partial.
void soften(float* weights, Range visible, int head_size, float* partial) {
  const int first = visible.begin / kPanel * kPanel;
  std::fill(weights + first, weights + visible.begin, kMinusInfinity);
  const std::span<const float> scores(weights + first, weights + visible.end);
  partial[kMaxAt] = max_of(scores);
  partial[kSumAt] = exponentiate(scores, partial[kMaxAt], 1, weights + first);
  for (int i = 0; i < head_size; i += kWidth) store(hn::Zero(kFloats), partial + kValuesAt + i);
}

// Leaves a partial for each query that sees any of the segment. No query touches a position that it does not
// see: the slot may hold anything, so a weight of zero would not do.
template <DType kType, int kRows>
void attend_tile(const Segment& segment, QueryTile& work) {
  // Positions ascend from one query to the next.
  const Range any{work.visible[0].begin, work.visible[kRows - 1].end};
  const Range all{work.visible[kRows - 1].begin, work.visible[0].end};
  if (any.empty()) return;
  score<kType, kRows>(segment, {any.begin / kPanel, ceil_div(any.end, kPanel)}, work);
  for (int row = 0; row < kRows; ++row) {
    const Range visible = work.visible[row];
    if (visible.empty()) continue;
    soften(work.weights[row], visible, segment.head_size, work.partials[row]);
    const Range before = all.empty() ? visible : Range{visible.begin, all.begin};
    if (!before.empty()) add_values<kType, 1>(segment, before, row, work);
  }
  if (all.empty()) return;
  add_values<kType, kRows>(segment, all, 0, work);
  for (int row = 0; row < kRows; ++row) {
    const Range after{all.end, work.visible[row].end};
    if (!after.empty()) add_values<kType, 1>(segment, after, row, work);
  }
}

template <DType kType>
constexpr std::array kAttentionTiles{attend_tile<kType, 1>, attend_tile<kType, 2>, attend_tile<kType, 3>,
                                     attend_tile<kType, 4>, attend_tile<kType, 5>, attend_tile<kType, 6>};

void start_total(int head_size, float* total) {
  total[kMaxAt] = kMinusInfinity;
  total[kSumAt] = 0;
  for (int i = 0; i < head_size; i += kWidth) store(hn::Zero(kFloats), total + kValuesAt + i);
}

void merge(const float* partial, int head_size, float* total) {
  // The larger maximum's share is exp(0), which is exactly one.
  const bool rises = total[kMaxAt] < partial[kMaxAt];
  const float smaller_share = numeric::exp(-std::abs(total[kMaxAt] - partial[kMaxAt]));
  const float old_share = rises ? smaller_share : 1;
  const float new_share = rises ? 1 : smaller_share;
  total[kMaxAt] = std::max(total[kMaxAt], partial[kMaxAt]);
  total[kSumAt] = std::fma(partial[kSumAt], new_share, total[kSumAt] * old_share);
  for (int i = kValuesAt; i < kValuesAt + head_size; i += kWidth) {
    store(hn::MulAdd(load(partial + i), splat(new_share), hn::Mul(load(total + i), splat(old_share))),
          total + i);
  }
}

// Where a query's head begins in its row of `qkv` or `out`.
float* head_of(const AttentionOperands& operands, const RowsView& tensor, int kv_head, int query) {
  const int group = operands.group();
  return tensor.row(query / group) + (kv_head * group + query % group) * operands.cache.page.shape.head_size;
}

void finish_total(float* total, int head_size, float* out) {
  const Vector scale = splat(1 / total[kSumAt]);
  float* values = total + kValuesAt;
  for (int i = 0; i < head_size; i += kWidth) store(hn::Mul(load(values + i), scale), values + i);
  std::copy_n(values, head_size, out);
}

// Tiles past the task's last position have no block, so the last one that has stands in for them.
SegmentTiles tiles_of(const AttentionOperands& operands, const AttentionTask& task, int segment) {
  const StepRow& last = operands.step->rows[(task.queries.end - 1) / operands.group()];
  const BlockId* table = operands.step->block_table(last.sequence, operands.cache.page.shape.group);
  SegmentTiles tiles;
  for (int i = 0; i < kSegmentTiles; ++i) {
    tiles[i] =
        operands.cache.tile(table, task.head, std::min(segment * kSegment + i * kPanel, last.position));
  }
  return tiles;
}

void attend(const AttentionOperands& operands, const AttentionTask& task, const AttentionTask* next) {
  const PageGeometry& page = operands.cache.page;
  const auto& by_rows = page.type == DType::kF32   ? kAttentionTiles<DType::kF32>
                        : page.type == DType::kF16 ? kAttentionTiles<DType::kF16>
                                                   : kAttentionTiles<DType::kBF16>;
  const int head_size = page.shape.head_size;
  const size_t stride = host::partial_floats(head_size);
  const int count = task.queries.size();
  const int tile_count = ceil_div(count, kTileRows);

  std::array<const float*, kMaxTaskQueries> queries;
  std::array<Range, kMaxTaskQueries> visible;
  alignas(kCacheLine) float totals[kMaxTaskQueries * kPartialStride];
  for (int i = 0; i < count; ++i) {
    const int query = task.queries.begin + i;
    queries[i] = head_of(operands, operands.qkv, task.head, query);
    visible[i] = operands.visible(operands.step->rows[query / operands.group()].position);
    start_total(head_size, totals + stride * i);
  }

  QueryTile work;
  Segment segment{head_size, page.key_bytes(), {}, tiles_of(operands, task, task.segments.begin)};
  for (int index = task.segments.begin; index < task.segments.end; ++index) {
    segment.tiles = segment.next_tiles;
    if (index + 1 < task.segments.end) {
      segment.next_tiles = tiles_of(operands, task, index + 1);
    } else if (next != nullptr) {
      segment.next_tiles = tiles_of(operands, *next, next->segments.begin);
    }
    for (int tile = 0; tile < tile_count; ++tile) {
      const Range rows = share_of(count, tile_count, tile);
      for (int row = 0; row < rows.size(); ++row) {
        work.queries[row] = queries[rows.begin + row];
        work.visible[row] = (visible[rows.begin + row] + -index * kSegment) & Range{0, kSegment};
      }
      by_rows[rows.size() - 1](segment, work);
      for (int row = 0; row < rows.size(); ++row) {
        const int query = rows.begin + row;
        if (task.partials != nullptr) {
          std::copy_n(work.partials[row], stride,
                      task.partials + stride * ((index - task.segments.begin) * count + query));
        } else if (!work.visible[row].empty()) {
          merge(work.partials[row], head_size, totals + stride * query);
        }
      }
    }
  }
  if (task.partials != nullptr) return;
  for (int i = 0; i < count; ++i) {
    finish_total(totals + stride * i, head_size,
                 head_of(operands, operands.out, task.head, task.queries.begin + i));
  }
}

void merge_partials(const AttentionOperands& operands, const AttentionTask& task) {
  const int head_size = operands.cache.page.shape.head_size;
  const size_t stride = host::partial_floats(head_size);
  const int count = task.queries.size();
  for (int i = 0; i < count; ++i) {
    alignas(kCacheLine) float total[kPartialStride];
    start_total(head_size, total);
    for (int segment = 0; segment < task.segments.size(); ++segment) {
      merge(task.partials + stride * (segment * count + i), head_size, total);
    }
    finish_total(total, head_size, head_of(operands, operands.out, task.head, task.queries.begin + i));
  }
}
