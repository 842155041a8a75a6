// LoRA's two products. Decoding reads an adapter's weights for a row or two, so all that counts is how they
// stream. A slot holds them in the order in which they are used, and prefetches run on from one op to the
// next.

constexpr size_t kAdapterAhead = 4096;
constexpr int kDownChains = 2;
// Adding it changes no bit, even of a zero.
constexpr float kNothing = -0.0F;

// What `down` gives for a row. Each step of the chain has a word for each part, so that one shuffle gives
// every lane of a panel its own part's input, whatever the parts of its channels are.
using LowRow = float[kMostAdapterRank][AdapterParts::kMost];
static_assert(AdapterParts::kMost * sizeof(float) == 16);

// How many inputs a word holds.
template <Pairs kPairs>
constexpr int kWordInputs = kPairs == Pairs::kNative ? 2 : 1;
template <Pairs kPairs>
constexpr int kGroupWords = kRankGroup / kWordInputs<kPairs>;

// One panel of `down`, in the two chains of backend/adapter_rules.h.
template <DType kType, Pairs kPairs, int kRows>
HWY_INLINE void chain_down(const std::array<const float*, kRows>& inputs, const std::byte* panel, int width,
                           float (&sums)[kRows][kPanel]) {
  using Sums = Tile<kType, kRows, kDownChains, kPairs>;
  constexpr int kPairWords = 2 / kWordInputs<kPairs>;
  constexpr int kTurnWords = kDownChains * kPairWords;
  const int words = kPairs == Pairs::kNone ? width : ceil_div(width, 2) * kPairWords;
  Sums tile;
  tile.clear();
  const auto add = [&](size_t first, int word) HWY_ATTR __attribute__((always_inline)) {
    const std::byte* line = panel + (first / Sums::kHalves + word / Sums::kHalves) * kPanelRowBytes<kType>;
    if (word % Sums::kHalves == 0) __builtin_prefetch(line + kAdapterAhead);
#pragma GCC unroll 4
    for (int i = 0; i < kPanelVectors; ++i) {
      const Vector factors = Sums::load_part(line, i, word % Sums::kHalves);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Vector& sum = tile.sums[row][word / kPairWords].parts[i];
        sum = add_product<kPairs>(splat(inputs[row][first + word]), factors, sum,
                                  (row * kDownChains + word / kPairWords) * kPanelVectors + i);
      }
    }
  };
  int first = 0;
  for (; first + kTurnWords <= words; first += kTurnWords) {
#pragma GCC unroll 4
    for (int word = 0; word < kTurnWords; ++word) add(first, word);
  }
#pragma GCC unroll 4
  for (int word = 0; word < kTurnWords - 1; ++word) {
    if (first + word < words) add(first, word);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    const PanelRow* chains = tile.sums[i / kPanelVectors];
    store(hn::Add(chains[0].parts[i % kPanelVectors], chains[1].parts[i % kPanelVectors]),
          sums[i / kPanelVectors] + i % kPanelVectors * kWidth);
  }
}

template <DType kType, Pairs kPairs, int kRows>
HWY_INLINE void multiply_down(const LinearOperands& operands, const int* rows, LowRow* low) {
  const int slot = operands.adapters.slots[rows[0]];
  const AdapterEntry entry = operands.adapters.entry(slot);
  const int channels = entry.channels_before();
  const MatrixView down = operands.adapters.down(slot, channels, operands.in.width);
  const RowsView& in = kPairs == Pairs::kNone ? operands.in : operands.rounded;
  std::array<const float*, kRows> inputs;
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = in.row(rows[row]);
    std::fill_n(low[row][0], AdapterParts::kMost * entry.rank / kWordInputs<kPairs>, 0.0F);
  }

  for (int first = 0, part = -1; first < channels; first += kPanel) {
    alignas(kCacheLine) float sums[kRows][kPanel];
    alignas(kCacheLine) float rounded[kRows][kPanel];
    chain_down<kType, kPairs, kRows>(inputs, down.data + down.panel_bytes() * (first / kPanel), down.inputs,
                                     sums);
    if constexpr (kPairs != Pairs::kNone) {
      for (int row = 0; row < kRows; ++row) round_row<kPairs>(sums[row], kPanel, rounded[row]);
    }

    for (int group = 0; group < std::min(kPanel, channels - first) / kRankGroup; ++group) {
      const int word = (first + group * kRankGroup) % entry.rank / kWordInputs<kPairs>;
      if (word == 0) part += 1 + std::countr_zero(entry.parts >> (part + 1));
      for (int row = 0; row < kRows; ++row) {
        const float* words = (kPairs == Pairs::kNone ? sums : rounded)[row] + group * kGroupWords<kPairs>;
        for (int i = 0; i < kGroupWords<kPairs>; ++i)
          std::memcpy(&low[row][word + i][part], words + i, sizeof(float));
      }
    }
  }
}

// A bit for each part that has channels in a panel.
unsigned parts_in(const AdapterParts& parts, int first_channel) {
  return (2U << parts.of(first_channel + kPanel - 1)) - (1U << parts.of(first_channel));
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

template <DType kType, Pairs kPairs, int kRows>
HWY_INLINE void multiply_up(const LinearOperands& operands, const int* rows, const LowRow* low) {
  using Sums = Tile<kType, kRows, 1, kPairs>;
  const AdapterOperands adapters = operands.adapters;
  const int slot = adapters.slots[rows[0]];
  const AdapterEntry entry = adapters.entry(slot);
  const MatrixView up = adapters.up(slot, operands.weight.channels);
  constexpr size_t kGroupBytes = kPanelRowBytes<kType> * kGroupWords<kPairs> / Sums::kHalves;
  const size_t groups = entry.rank / kRankGroup;
  const size_t panel_bytes = kGroupBytes * groups;
  const bool has_all_parts = entry.parts + 1 == 1U << adapters.parts.count;
  std::array<float*, kRows> deltas;
  for (int row = 0; row < kRows; ++row) deltas[row] = adapters.deltas.row(rows[row]);

  for (int first = 0; first < up.channels; first += kPanel) {
    if (!has_all_parts && (entry.parts & parts_in(adapters.parts, first)) == 0) {
      for (float* row : deltas) std::fill_n(row + first, kPanel, kNothing);
      continue;
    }
    hn::Vec<decltype(kInts)> bytes[kPanelVectors];
    for (int i = 0; i < kPanelVectors; ++i) bytes[i] = part_bytes(adapters.parts, first + i * kWidth);
    const std::byte* weights = up.data + panel_bytes * (first / kPanel);
    Sums tile;
    tile.clear();
    for (size_t group = 0; group < groups; ++group, weights += kGroupBytes) {
#pragma GCC unroll 8
      for (int word = 0; word < kGroupWords<kPairs>; ++word) {
        const std::byte* line = weights + word / Sums::kHalves * kPanelRowBytes<kType>;
        if (word % Sums::kHalves == 0) __builtin_prefetch(line + kAdapterAhead);
#pragma GCC unroll 4
        for (int i = 0; i < kPanelVectors; ++i) {
          const Vector factors = Sums::load_part(line, i, word % Sums::kHalves);
#pragma GCC unroll 8
          for (int row = 0; row < kRows; ++row) {
            const auto words =
                hn::BitCast(kInts, hn::LoadDup128(kFloats, low[row][group * kGroupWords<kPairs> + word]));
            Vector& sum = tile.sums[row][0].parts[i];
            sum = add_product<kPairs>(hn::BitCast(kFloats, hn::TableLookupBytes(words, bytes[i])), factors,
                                      sum, row * kPanelVectors + i);
          }
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      float* to = deltas[i / kPanelVectors] + first + i % kPanelVectors * kWidth;
      store(tile.sums[i / kPanelVectors][0].parts[i % kPanelVectors], to);
    }
  }
}

template <DType kType, Pairs kPairs, int kRows>
void adapt_tile(const LinearOperands& operands, const int* rows) {
  alignas(kCacheLine) LowRow low[kRows];
  multiply_down<kType, kPairs, kRows>(operands, rows, low);
  multiply_up<kType, kPairs, kRows>(operands, rows, low);
}

constexpr size_t kAdaptRows = std::min(kTileRows, panels_that_fit(kDownChains));

// By the number of rows, less one.
template <DType kType, Pairs kPairs = Pairs::kNone>
constexpr auto kAdaptTiles = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{adapt_tile<kType, kPairs, kIndex + 1>...};
}(std::make_index_sequence<kAdaptRows>());

template <Pairs kPairs>
void adapt(const LinearOperands& operands, std::span<const int> rows) {
  const AdapterOperands& adapters = operands.adapters;
  if (!adapters.changes(adapters.slots[rows.front()])) {
    for (const int row : rows) std::fill_n(adapters.deltas.row(row), operands.weight.channels, kNothing);
    return;
  }
  const auto& tiles = adapters.type == DType::kF32   ? kAdaptTiles<DType::kF32>
                      : adapters.type == DType::kF16 ? kAdaptTiles<DType::kF16>
                                                     : kAdaptTiles<DType::kF32, kPairs>;
  for (size_t first = 0; first < rows.size(); first += kAdaptRows)
    tiles[std::min(kAdaptRows, rows.size() - first) - 1](operands, &rows[first]);
}
