// LoRA's two products. `down` runs where a product's inputs are prepared, and `up` in its epilogue, whose
// prefetches are then on their way during the next panel's arithmetic.

// A row of AdapterOperands::low begins with this. Then each step of the chain has a word for each part, so
// that one shuffle gives every lane of a panel its own part's input, whatever the parts of its channels are.
struct LowHeader {
  const std::byte* up = nullptr;
  int rank = 0;
  unsigned parts = 0;
};

constexpr int kLowWords = AdapterParts::kMost;
static_assert(sizeof(LowHeader) == sizeof(float) * kLowWords && sizeof(LowHeader) == 16);

// How many inputs a word holds.
template <Pairs kPairs>
constexpr int kWordInputs = kPairs == Pairs::kNative ? 2 : 1;

template <DType kType, Pairs kPairs, int kRows>
void down_tile(const LinearOperands& operands, const int* rows, const MatrixView& down, const int* parts,
               int rank) {
  constexpr int kGroupWords = kRankGroup / kWordInputs<kPairs>;
  const RowsView& in = kPairs == Pairs::kNone ? operands.in : operands.rounded;
  std::array<const float*, kRows> inputs;
  for (int row = 0; row < kRows; ++row) inputs[row] = in.row(rows[row]);

  for (int first = 0; first < down.channels; first += kPanel) {
    const std::byte* panel = down.data + down.panel_bytes() * (first / kPanel);
    Tile<kType, kRows, 1, kPairs> tile;
    tile.clear();
    tile.accumulate(inputs, {panel}, ceil_div(down.inputs, kPairs == Pairs::kNone ? 1 : 2),
                    {panel + stream_ahead(2)}, kCacheLine);
    alignas(kCacheLine) float sums[kRows][kPanel];
    tile.save(sums[0], kPanel);

    for (int row = 0; row < kRows; ++row) {
      alignas(kCacheLine) float rounded[kPanel];
      if constexpr (kPairs != Pairs::kNone) round_row<kPairs>(sums[row], kPanel, rounded);
      const float* words = kPairs == Pairs::kNone ? sums[row] : rounded;
      for (int channel = first; channel < first + kPanel && parts[channel / rank] != kNone;
           channel += kRankGroup, words += kGroupWords) {
        float* to = operands.adapters.low.row(rows[row]) +
                    kLowWords * (1 + channel % rank / kWordInputs<kPairs>)+parts[channel / rank];
        for (int i = 0; i < kGroupWords; ++i) std::memcpy(to + kLowWords * i, words + i, sizeof(float));
      }
    }
  }
}

template <DType kType, Pairs kPairs = Pairs::kNone>
constexpr std::array kDownTiles{down_tile<kType, kPairs, 1>, down_tile<kType, kPairs, 2>,
                                down_tile<kType, kPairs, 3>, down_tile<kType, kPairs, 4>,
                                down_tile<kType, kPairs, 5>, down_tile<kType, kPairs, 6>};

template <Pairs kPairs>
void adapt_down(const LinearOperands& operands, std::span<const int> rows) {
  const AdapterOperands& adapters = operands.adapters;
  const int slot = adapters.slots[rows.front()];
  const AdapterEntry entry = slot != kNone ? adapters.entry(slot) : AdapterEntry{};
  const LowHeader header{entry.rank > 0 ? adapters.up(slot, 0).data : nullptr, entry.rank, entry.parts};
  for (const int row : rows) {
    std::memcpy(adapters.low.row(row), &header, sizeof header);
    std::fill_n(adapters.low.row(row) + kLowWords, kLowWords * entry.rank, 0.0F);
  }
  if (entry.rank == 0) return;

  // The part of each run of channels.
  std::array<int, AdapterParts::kMost + 1> parts;
  parts.fill(kNone);
  for (int part = 0, next = 0; part < AdapterParts::kMost; ++part) {
    if (entry.has(part)) parts[next++] = part;
  }
  const auto& tiles = adapters.type == DType::kF32   ? kDownTiles<DType::kF32>
                      : adapters.type == DType::kF16 ? kDownTiles<DType::kF16>
                                                     : kDownTiles<DType::kF32, kPairs>;
  tiles[rows.size() - 1](operands, rows.data(),
                         adapters.down(slot, entry.channels_before(), operands.in.width), parts.data(),
                         entry.rank);
}

// For each of a vector's channels, the bytes of its part's word.
HWY_INLINE auto part_bytes(const AdapterParts& parts, int first_channel) {
  const auto word = hn::Set(kInts, 0x04040404);
  const auto channels = hn::Add(hn::Iota(kInts, 0), hn::Set(kInts, first_channel));
  auto bytes = hn::Set(kInts, 0x03020100);
  if (parts.alternate)
    return hn::Add(bytes, hn::IfThenElseZero(hn::TestBit(channels, hn::Set(kInts, kGateGroup)), word));
  for (int part = 1; part < parts.count; ++part)
    bytes =
        hn::Add(bytes, hn::IfThenZeroElse(hn::Lt(channels, hn::Set(kInts, parts.begins[part - 1])), word));
  return bytes;
}

template <DType kType, Pairs kPairs>
void add_up(const LinearOperands& operands, float* sums, size_t stride, Range rows, int panel) {
  using Sum = Tile<kType, 1, 1, kPairs>;
  constexpr int kRowInputs = kPairs == Pairs::kNone ? 1 : 2;
  constexpr size_t kGroupBytes = kPanelRowBytes<kType> * kRankGroup / kRowInputs;
  const AdapterParts& parts = operands.adapters.parts;
  const unsigned in_panel = (2U << parts.of(panel * kPanel + kPanel - 1)) - (1U << parts.of(panel * kPanel));
  hn::Vec<decltype(kInts)> bytes[kPanelVectors];
  for (int i = 0; i < kPanelVectors; ++i) bytes[i] = part_bytes(parts, panel * kPanel + i * kWidth);

  for (int row = rows.begin; row < rows.end; ++row, sums += stride) {
    const float* low = operands.adapters.low.row(row);
    LowHeader header;
    std::memcpy(static_cast<void*>(&header), low, sizeof header);
    if ((header.parts & in_panel) == 0) continue;
    const size_t panel_bytes = kGroupBytes * (header.rank / kRankGroup);
    const std::byte* weights = header.up + panel_bytes * panel;
    PanelRow total = zero_row();
    for (const std::byte* end = weights + panel_bytes; weights < end; weights += kGroupBytes) {
#pragma GCC unroll 8
      for (size_t line = 0; line < kGroupBytes; line += kCacheLine)
        __builtin_prefetch(weights + panel_bytes + line);
#pragma GCC unroll 8
      for (int step = 0; step < kRankGroup / kWordInputs<kPairs>; ++step) {
        low += kLowWords;
        const auto words = hn::BitCast(kInts, hn::LoadDup128(kFloats, low));
#pragma GCC unroll 4
        for (int i = 0; i < kPanelVectors; ++i) {
          total.parts[i] = add_product<kPairs>(
              hn::BitCast(kFloats, hn::TableLookupBytes(words, bytes[i])),
              Sum::load_part(weights + step / Sum::kHalves * kPanelRowBytes<kType>, i, step % Sum::kHalves),
              total.parts[i], i);
        }
      }
    }
    for (int i = 0; i < kPanelVectors; ++i)
      store(hn::Add(load(sums + i * kWidth), total.parts[i]), sums + i * kWidth);
  }
}

template <Pairs kPairs>
void adapt_up(const LinearOperands& operands, float* sums, size_t stride, Range rows, int panel) {
  for (int row = 0; operands.channel_scales != nullptr && row < rows.size(); ++row) {
    float* own = sums + stride * row;
    for (int i = 0; i < kPanel; i += kWidth)
      store(hn::Mul(load(own + i), load(operands.channel_scales + panel * kPanel + i)), own + i);
  }
  const DType type = operands.adapters.type;
  if (type == DType::kBF16) {
    add_up<DType::kF32, kPairs>(operands, sums, stride, rows, panel);
  } else {
    (type == DType::kF32 ? add_up<DType::kF32, Pairs::kNone>
                         : add_up<DType::kF16, Pairs::kNone>)(operands, sums, stride, rows, panel);
  }
}
