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

// A segment is read in two turns: its keys, and then its values. This is how far the prefetches lead.
enum class Lead : uint8_t { kWholeSegment, kOneTurn };

// For a task that reads each line once. One turn's lines and the next's can share the first-level cache, and
// two segments' cannot. That is timed on Intel's processors, and for pairs on Zen 5. The rest keep the longer
// lead.
Lead lead_of_lone_tile(const PageGeometry& page) {
  if (HWY_TARGET == HWY_AVX3 && page.is_paired) return Lead::kOneTurn;
#if HWY_ARCH_X86
  if (__builtin_cpu_is("intel") != 0) return Lead::kOneTurn;
#endif
  return Lead::kWholeSegment;
}

// One head's cache for one segment. Each line that is read is matched by one prefetch.
struct Segment {
  int head_size = 0;
  size_t key_bytes = 0;
  size_t scales_offset = 0;
  float soft_cap = 0;
  SegmentTiles tiles{};
  SegmentTiles ahead{};  // those to be read next
  Lead lead = Lead::kWholeSegment;
  // The processor adds prefetches of its own only to steady streams. So if the whole segment is read, tiles
  // are fetched from end to end. Otherwise each is fetched at the places at which its counterpart is read.
  bool streams_ahead = false;

  HWY_INLINE const std::byte* ahead_of_keys(unsigned tile) const {
    if (lead == Lead::kOneTurn) return tiles[tile] + key_bytes;
    return streams_ahead ? stream<kSegmentTiles / 2>(0, tile, key_bytes) : ahead[tile];
  }

  // `offset` counts from the tile's values, and `piece` from the turn's first.
  HWY_INLINE const std::byte* ahead_of_values(int tile, size_t offset, unsigned piece,
                                              size_t piece_bytes) const {
    if (lead == Lead::kOneTurn) {
      return streams_ahead ? stream<kSegmentTiles>(0, piece, piece_bytes) : ahead[tile] + offset;
    }
    return streams_ahead ? stream<kSegmentTiles / 2>(kSegmentTiles / 2, piece, piece_bytes)
                         : ahead[tile] + key_bytes + offset;
  }

  // Deals pieces out to kTiles of the tiles ahead.
  template <unsigned kTiles>
  HWY_INLINE const std::byte* stream(unsigned first_tile, unsigned piece, size_t piece_bytes) const {
    return ahead[first_tile + piece % kTiles] + piece_bytes * (piece / kTiles);
  }

  // Gives memory something to do between the turns.
  HWY_INLINE void fetch_next_keys(size_t line) const {
    if (lead != Lead::kOneTurn) return;
    for (const std::byte* tile : ahead) __builtin_prefetch(tile + kCacheLine * line);
  }
};

// Up to kTileRows queries at work on one segment. Positions count from the segment's start.
struct QueryTile {
  std::array<const float*, kTileRows> queries;
  std::array<Positions, kTileRows> visible;  // none is empty
  alignas(kCacheLine) float weights[kTileRows][kSegment];
  alignas(kCacheLine) float rounded[kTileRows][kSegment];  // the same, for a tile of pairs
  alignas(kCacheLine) float partials[kTileRows][kPartialStride];
};

// How many dimensions or positions share a row of a tile's keys or values.
template <Pairs kPairs>
constexpr int kTogether = kPairs == Pairs::kNone ? 1 : 2;

// Where a row of inputs has the one at `index`, which is even, in floats.
template <Pairs kPairs>
constexpr int input_at(int index) {
  return kPairs == Pairs::kNative ? index / 2 : index;
}

// Scores kPanels tiles of keys from `first` on.
template <DType kType, Pairs kPairs, int kRows, int kPanels>
HWY_INLINE void score_panels(const Segment& segment, int first, QueryTile& work) {
  using Sums = Tile<kType, kRows, kPanels, kPairs>;
  std::array<const float*, kRows> rows;
  std::copy_n(work.queries.begin(), kRows, rows.begin());
  typename Sums::Panels keys;
  typename Sums::Panels ahead;
  for (int i = 0; i < kPanels; ++i) {
    keys[i] = segment.tiles[first + i];
    ahead[i] = segment.ahead_of_keys(first + i);
  }
  Sums tile;
  tile.clear();
  tile.accumulate(rows, keys, ceil_div(segment.head_size, kTogether<kPairs>), ahead, kCacheLine);
  tile.save(&work.weights[0][first * kPanel], kSegment);
}

// Encoders' keys are floats or pairs. Their short texts, and their heads of 32, 72 and 80, leave a panel or
// two over.
template <DType kType, int kRows>
constexpr bool kHasNarrowTiles = kType == DType::kF32 && attention_panels(kRows) > 2;

template <DType kType, Pairs kPairs, int kRows>
void score(const Segment& segment, Positions wanted, QueryTile& work) {
  constexpr int kPanels = attention_panels(kRows);
  while (wanted != 0) {
    const int first = first_of(wanted) / (kPanels * kPanel) * kPanels;
    if (kHasNarrowTiles<kType, kRows> && (wanted & ~positions_before((first + 2) * kPanel)) == 0)
      return score_panels<kType, kPairs, kRows, kHasNarrowTiles<kType, kRows> ? 2 : kPanels>(segment, first,
                                                                                             work);
    score_panels<kType, kPairs, kRows, kPanels>(segment, first, work);
    wanted &= ~positions_before((first + kPanels) * kPanel);
  }
}

// Adds the weighted values at `positions` to kRows partials, in kPanels panels from `first` on.
template <DType kType, Pairs kPairs, int kRows, int kPanels>
HWY_INLINE void add_value_panels(const Segment& segment, Range positions, int first_row, int first,
                                 QueryTile& work) {
  using Sums = Tile<kType, kRows, kPanels, kPairs>;
  const int panel_count = ceil_div(segment.head_size, kPanel);
  constexpr size_t kPositionBytes = kPanelRowBytes<kType> / kTogether<kPairs>;
  float* sums = &work.partials[first_row][kValuesAt + first * kPanel];
  Sums tile;
  tile.restore(sums, kPartialStride);
  for (int position = positions.begin; position < positions.end;) {
    const int index = position / kPanel;
    const int depth = std::min(positions.end, (index + 1) * kPanel) - position;
    std::array<const float*, kRows> rows;
    for (int row = 0; row < kRows; ++row)
      rows[row] = (kPairs == Pairs::kNone ? work.weights : work.rounded)[first_row + row] +
                  input_at<kPairs>(position);
    typename Sums::Panels values;
    typename Sums::Panels ahead;
    for (int i = 0; i < kPanels; ++i) {
      const int value_row = std::min(first + i, panel_count - 1) * kPanel + position % kPanel;
      const size_t offset = kPositionBytes * value_row;
      values[i] = segment.tiles[index] + segment.key_bytes + offset;
      const int piece = first * kSegmentTiles + index * kPanels + i;
      ahead[i] = segment.ahead_of_values(index, offset, piece, kPositionBytes * kPanel);
    }
    tile.accumulate(rows, values, depth / kTogether<kPairs>, ahead, kCacheLine);
    position += depth;
  }
  tile.save(sums, kPartialStride);
}

template <DType kType, Pairs kPairs, int kRows>
void add_whole_rows(const Segment& segment, Range positions, int first_row, QueryTile& work) {
  constexpr int kPanels = attention_panels(kRows);
  constexpr bool kNarrows = kHasNarrowTiles<kType, kRows>;
  const int panel_count = ceil_div(segment.head_size, kPanel);
  for (int first = 0; first < panel_count; first += kPanels) {
    if (kNarrows && first + 1 == panel_count) {
      add_value_panels<kType, kPairs, kRows, kNarrows ? 1 : kPanels>(segment, positions, first_row, first,
                                                                     work);
    } else if (kNarrows && first + 2 == panel_count) {
      add_value_panels<kType, kPairs, kRows, kNarrows ? 2 : kPanels>(segment, positions, first_row, first,
                                                                     work);
    } else {
      add_value_panels<kType, kPairs, kRows, kPanels>(segment, positions, first_row, first, work);
    }
  }
}

// Adds one position of a pair, whose other half may hold anything.
void add_lone_value(const Segment& segment, int position, Range rows, QueryTile& work) {
  constexpr size_t kPairBytes = kPanelRowBytes<DType::kF32>;
  const std::byte* pair =
      segment.tiles[position / kPanel] + segment.key_bytes + kPairBytes * (position % kPanel / 2);
  for (int row = rows.begin; row < rows.end; ++row) {
    const Vector weight = splat(numeric::round_input(work.weights[row][position]));
    float* sums = work.partials[row] + kValuesAt;
    for (int i = 0; i < segment.head_size; i += kWidth) {
      const std::byte* words = pair + kPairBytes * (kPanel / 2) * (i / kPanel) + sizeof(float) * (i % kPanel);
      store(hn::MulAdd(weight, load_halves(words, position % 2 == 1), load(sums + i)), sums + i);
    }
  }
}

template <DType kType, Pairs kPairs, int kRows>
HWY_INLINE void add_values(const Segment& segment, Range positions, int first_row, QueryTile& work) {
  constexpr int kStep = kTogether<kPairs>;
  const Range whole{round_up(positions.begin, kStep), positions.end / kStep * kStep};
  const Range rows{first_row, first_row + kRows};
  if (positions.begin < whole.begin) add_lone_value(segment, positions.begin, rows, work);
  if (!whole.empty()) add_whole_rows<kType, kPairs, kRows>(segment, whole, first_row, work);
  if (whole.end < positions.end) add_lone_value(segment, whole.end, rows, work);
}

// The other halves of the pairs that hold these.
HWY_INLINE Positions partners_of(Positions set) {
  constexpr Positions kEven = ~Positions{0} / 3;
  return (set & kEven) << 1U | (set >> 1U & kEven);
}

// Multiplies the weights of the tiles that hold `positions` by the scales at `offset` in those tiles.
template <int kRows>
HWY_INLINE void apply_scales(const Segment& segment, Positions positions, size_t offset, QueryTile& work) {
  const Range extent = extent_of(positions);
  for (int first = extent.begin / kPanel * kPanel; first < extent.end; first += kWidth) {
    const Vector scales =
        load(reinterpret_cast<const float*>(segment.tiles[first / kPanel] + offset) + first % kPanel);
    for (int row = 0; row < kRows; ++row) {
      store(hn::Mul(load(work.weights[row] + first), scales), work.weights[row] + first);
    }
  }
}

void cap_scores(float cap, Range extent, int rows, QueryTile& work) {
  for (int row = 0; row < rows; ++row) {
    for (int i = extent.begin / kPanel * kPanel; i < extent.end; i += kWidth)
      store(soft_cap(load(work.weights[row] + i), cap), work.weights[row] + i);
  }
}

// Turns one query's scores into weights, and starts its partial.
void soften(float* weights, Positions visible, int head_size, float* partial) {
  Range extent = extent_of(visible);
  extent.begin = extent.begin / kPanel * kPanel;
  for (Positions hidden = positions_in(extent) & ~visible; hidden != 0;) {
    const Range run = take_run(hidden);
    std::fill(weights + run.begin, weights + run.end, kMinusInfinity);
  }
  const std::span<const float> scores(weights + extent.begin, weights + extent.end);
  partial[kMaxAt] = max_of(scores);
  partial[kSumAt] = exponentiate(scores, partial[kMaxAt], 1, weights + extent.begin);
  for (int i = 0; i < head_size; i += kWidth) store(hn::Zero(kFloats), partial + kValuesAt + i);
}

// The same for queries that all see the segment's first `count` positions. Their maxima come first, so that
// those waits overlap.
void soften_alike(const Segment& segment, int rows, size_t count, QueryTile& work) {
  for (int row = 0; row < rows; ++row) work.partials[row][kMaxAt] = max_of({work.weights[row], count});
  for (int row = 0; row < rows; ++row) {
    segment.fetch_next_keys(row);
    float* partial = work.partials[row];
    partial[kSumAt] = exponentiate({work.weights[row], count}, partial[kMaxAt], 1, work.weights[row]);
    for (int i = 0; i < segment.head_size; i += kWidth) store(hn::Zero(kFloats), partial + kValuesAt + i);
  }
}

// Leaves a partial for each query. None touches a value that it does not see: the slot may hold anything, so
// a weight of zero would not do.
template <DType kType, Pairs kPairs, int kRows>
void attend_tile(const Segment& segment, QueryTile& work) {
  Positions any = 0;
  Positions all = ~Positions{0};
  for (int row = 0; row < kRows; ++row) {
    any |= work.visible[row];
    all &= work.visible[row];
  }
  score<kType, kPairs, kRows>(segment, any, work);
  if constexpr (is_scaled(kType)) apply_scales<kRows>(segment, any, segment.scales_offset, work);
  if (segment.soft_cap != 0) cap_scores(segment.soft_cap, extent_of(any), kRows, work);
  if (const int count = first_of(~all); any == positions_before(count)) {
    soften_alike(segment, kRows, count, work);
  } else {
    for (int row = 0; row < kRows; ++row) {
      soften(work.weights[row], work.visible[row], segment.head_size, work.partials[row]);
    }
  }
  if constexpr (is_scaled(kType)) {
    apply_scales<kRows>(segment, any, segment.scales_offset + sizeof(float) * kPanel, work);
  }

  if constexpr (kPairs != Pairs::kNone) {
    const Range extent = extent_of(any);
    const int first = extent.begin / kPanel * kPanel;
    for (int row = 0; row < kRows; ++row)
      round_row<kPairs>(work.weights[row] + first, extent.end - first,
                        work.rounded[row] + input_at<kPairs>(first));
    // A query that sees both halves of a pair must take them together.
    all &= ~partners_of(any & ~all);
  }
  // What every query sees is added for all at once, and the rest query by query, each in ascending order.
  for (Positions ragged = any & ~all; (ragged | all) != 0;) {
    const Positions before_next_run = ragged & positions_before(first_of(all));
    for (int row = 0; row < kRows && before_next_run != 0; ++row) {
      for (Positions own = work.visible[row] & before_next_run; own != 0;) {
        add_values<kType, kPairs, 1>(segment, take_run(own), row, work);
      }
    }
    ragged &= ~before_next_run;
    if (all != 0) add_values<kType, kPairs, kRows>(segment, take_run(all), 0, work);
  }
}

template <DType kType, Pairs kPairs = Pairs::kNone>
constexpr std::array kAttentionTiles{attend_tile<kType, kPairs, 1>, attend_tile<kType, kPairs, 2>,
                                     attend_tile<kType, kPairs, 3>, attend_tile<kType, kPairs, 4>,
                                     attend_tile<kType, kPairs, 5>, attend_tile<kType, kPairs, 6>};
template <Pairs kPairs>
constexpr std::array kAttentionByType{kAttentionTiles<DType::kF32>, kAttentionTiles<DType::kF16>,
                                      kAttentionTiles<DType::kF32, kPairs>, kAttentionTiles<DType::kFp8>,
                                      kAttentionTiles<DType::kInt8>};

// For a task's query `index`. Its sink counts here, and so only once.
void start_total(const AttentionOperands& operands, const AttentionTask& task, int index, float* total) {
  const bool has_sink = operands.sinks != nullptr;
  total[kMaxAt] = has_sink
                      ? operands.sinks[task.heads.begin + (task.queries.begin + index) % task.heads.size()]
                      : kMinusInfinity;
  total[kSumAt] = has_sink ? 1 : 0;
  for (int i = 0; i < operands.cache.page.shape.head_size; i += kWidth)
    store(hn::Zero(kFloats), total + kValuesAt + i);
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

// Where the head of a task's query `index` begins in `qkv` or `out`.
float* head_of(const AttentionOperands& operands, const RowsView& tensor, const AttentionTask& task,
               int index) {
  const int query = task.queries.begin + index;
  const int head = task.heads.begin + query % task.heads.size();
  return tensor.row(query / task.heads.size()) + head * operands.cache.page.shape.head_size;
}

void finish_total(float* total, int head_size, float* out) {
  const Vector scale = splat(1 / total[kSumAt]);
  float* values = total + kValuesAt;
  for (int i = 0; i < head_size; i += kWidth) store(hn::Mul(load(values + i), scale), values + i);
  copy_floats(values, head_size, out);
}

// Tiles past the task's last position have no block, so the last one that has stands in for them.
SegmentTiles tiles_of(const AttentionOperands& operands, const AttentionTask& task, int segment) {
  const PageGeometry& page = operands.cache.page;
  const BlockId* table = nullptr;
  int position = segment * kSegment;
  int last = 0;
  if (operands.is_causal()) {
    const StepRow& row = operands.step->rows[(task.queries.end - 1) / task.heads.size()];
    last = operands.visible(row).end - 1;
    position = std::min(position, last / kPanel * kPanel);
    table = &operands.step->block(row.sequence, page.shape.group, position / page.block_size);
  } else {
    const VisiblePage& seen = task.pages[std::min<size_t>(position / page.block_size, task.pages.size() - 1)];
    last = seen.length - 1;
    position = std::min(position % page.block_size, last / kPanel * kPanel);
    table = &seen.page;
  }
  const size_t block_bytes = operands.cache.block_stride();
  const size_t tile_bytes = page.tile_bytes();
  const std::byte* head = operands.cache.head(task.heads.begin / operands.group());

  // As CacheView::tile, without a division for each.
  int in_block = position % page.block_size;
  SegmentTiles tiles;
  for (const std::byte*& tile : tiles) {
    tile = head + block_bytes * *table + tile_bytes * (in_block / kPanel);
    position += kPanel;
    if (position > last) continue;
    in_block += kPanel;
    if (in_block == page.block_size) {
      in_block = 0;
      ++table;
    }
  }
  return tiles;
}

// One task's queries on their way through its segments.
template <Pairs kPairs>
class TaskWork {
 public:
  TaskWork(const AttentionOperands& operands, const AttentionTask& task)
      : operands_(operands),
        task_(task),
        head_size_(operands.cache.page.shape.head_size),
        stride_(host::partial_floats(head_size_)),
        count_(task.queries.size()),
        reached_(task.segments.begin) {
    for (int i = 0; i < count_; ++i) {
      queries_[i] = head_of(operands, operands.qkv, task, i);
      start_total(operands, task, i, total(i));
      prefetch_bytes<prefetch_to_read>(reinterpret_cast<const std::byte*>(queries_[i]),
                                       sizeof(float) * head_size_);
      outputs_[i] = head_of(operands, operands.out, task, i);
      if (task.partials == nullptr)
        prefetch_bytes<prefetch_to_write>(reinterpret_cast<const std::byte*>(outputs_[i]),
                                          sizeof(float) * head_size_);
    }
    for (int i = 0; i < count_ && operands.cache.page.is_paired; ++i) {
      float* rounded = rounded_queries_ + i * input_at<kPairs>(round_up(head_size_, kPanel));
      round_row<kPairs>(std::exchange(queries_[i], rounded), head_size_, rounded);
    }
  }

  // Only the queries that see some of the segment take part. The last of them fetch `next`.
  void add(Segment segment, const SegmentTiles& next, int index, const Positions* visible) {
    const auto& by_rows = kAttentionByType<kPairs>[static_cast<size_t>(operands_.cache.page.type)];
    std::array<int, kMaxTaskQueries> seeing;
    int count = 0;
    for (int i = 0; i < count_; ++i) {
      if (visible[i] != 0) seeing[count++] = i;
    }
    if (task_.partials != nullptr) ready_partials(index, visible);
    const int tile_count = ceil_div(count, kTileRows);
    // In a short context a turn is too brief a lead.
    if (count_ <= kTileRows && task_.segments.size() > 1)
      segment.lead = lead_of_lone_tile(operands_.cache.page);
    for (int tile = 0; tile < tile_count; ++tile) {
      const Range rows = share_of(count, tile_count, tile);
      for (int row = 0; row < rows.size(); ++row) {
        tile_.queries[row] = queries_[seeing[rows.begin + row]];
        tile_.visible[row] = visible[seeing[rows.begin + row]];
      }
      const bool is_last = tile + 1 == tile_count;
      segment.ahead = is_last ? next : segment.tiles;
      segment.streams_ahead = is_last && tile_.visible[0] == ~Positions{0};
      by_rows[rows.size() - 1](segment, tile_);
      for (int row = 0; row < rows.size(); ++row) keep(tile_.partials[row], index, seeing[rows.begin + row]);
    }
  }

  void finish() {
    if (task_.partials != nullptr) {
      skip_to(task_.segments.end);
      return;
    }
    for (int i = 0; i < count_; ++i) {
      finish_total(total(i), head_size_, outputs_[i]);
    }
  }

 private:
  float* total(int query) { return totals_ + stride_ * query; }

  float* kept(int segment, int query) const {
    return task_.partials + stride_ * ((segment - task_.segments.begin) * count_ + query);
  }

  // A sum of zero marks a segment that its query does not see.
  void skip_to(int segment) {
    for (; reached_ < segment; ++reached_) {
      for (int i = 0; i < count_; ++i) kept(reached_, i)[kSumAt] = 0;
    }
  }

  // Their lines are fetched while the segment is computed: a store that misses holds up all that follow.
  void ready_partials(int segment, const Positions* visible) {
    skip_to(segment);
    ++reached_;
    for (int i = 0; i < count_; ++i) {
      float* partial = kept(segment, i);
      if (visible[i] == 0) partial[kSumAt] = 0;
      for (size_t at = 0; at < stride_; at += kCacheLine / sizeof(float)) prefetch_to_write(partial + at);
    }
  }

  void keep(const float* partial, int segment, int query) {
    if (task_.partials == nullptr) {
      merge(partial, head_size_, total(query));
    } else {
      float* to = kept(segment, query);
      for (size_t at = 0; at < stride_; at += kWidth) store(load(partial + at), to + at);
    }
  }

  QueryTile tile_;
  alignas(kCacheLine) float totals_[kMaxTaskQueries * kPartialStride];
  alignas(kCacheLine) float rounded_queries_[kMaxTaskQueries * input_at<kPairs>(host::kMaxHeadSize)];
  std::array<const float*, kMaxTaskQueries> queries_;
  std::array<float*, kMaxTaskQueries> outputs_;
  const AttentionOperands& operands_;
  const AttentionTask& task_;
  int head_size_;
  size_t stride_;
  int count_;
  int reached_;  // the segments before it have their partials
};

template <Pairs kPairs>
void attend(const AttentionOperands& operands, const AttentionTask& task, const AttentionTask* next) {
  // A lone tile waits for memory. On Zen 5 its prefetches do better at the pace of the FMAs, whose bits are
  // the same.
  if constexpr (kPairs == Pairs::kNative) {
    if (task.queries.size() <= kTileRows) return attend<Pairs::kWidened>(operands, task, next);
  }
  const PageGeometry& page = operands.cache.page;
  const Visibility visibility(operands, task);
  TaskWork<kPairs> work(operands, task);
  int index = visibility.next_segment(task.segments.begin);
  SegmentTiles upcoming = tiles_of(operands, task, index);
  while (index < task.segments.end) {
    const int following = visibility.next_segment(index + 1);
    const Segment segment{page.shape.head_size, page.key_bytes(), page.scales_offset(), operands.soft_cap,
                          upcoming};
    if (following < task.segments.end) {
      upcoming = tiles_of(operands, task, following);
    } else if (next != nullptr) {
      upcoming = tiles_of(operands, *next, Visibility(operands, *next).next_segment(next->segments.begin));
    }
    std::array<Positions, kMaxTaskQueries> visible;
    visibility.fill(index, visible.data());
    work.add(segment, upcoming, index, visible.data());
    index = following;
  }
  work.finish();
}

void merge_partials(const AttentionOperands& operands, const AttentionTask& task) {
  const int head_size = operands.cache.page.shape.head_size;
  const size_t stride = host::partial_floats(head_size);
  const int count = task.queries.size();
  for (int i = 0; i < count; ++i) {
    alignas(kCacheLine) float total[kPartialStride];
    start_total(operands, task, i, total);
    for (int segment = 0; segment < task.segments.size(); ++segment) {
      const float* partial = task.partials + stride * (segment * count + i);
      if (partial[kSumAt] != 0) merge(partial, head_size, total);
    }
    finish_total(total, head_size, head_of(operands, operands.out, task, i));
  }
}
