// Head norms, rotation and the cache write, fused.

// A head on the stack, where whole vectors may run past its end.
struct alignas(kCacheLine) HeadBuffer {
  float values[host::kMaxHeadSize + kPanel];
};

struct HeadWork {
  int size;
  float epsilon;
  int pairs;                 // the dimensions after these are not rotated
  HeadBuffer heads[kPanel];  // one for each of a tile's positions
  HeadBuffer staged_head;
  HeadBuffer staged_angles;

  // Only what a vector can reach past a head's end is cleared.
  HeadWork(int head_size, float norm_epsilon, int rotated_pairs)
      : size(head_size), epsilon(norm_epsilon), pairs(rotated_pairs) {
    const auto clear = [](float* from) HWY_ATTR {
      for (int i = 0; i < kPanel; i += kWidth) store(hn::Zero(kFloats), from + i);
    };
    for (HeadBuffer& head : heads) clear(head.values + size);
    clear(staged_head.values + size);
    clear(staged_angles.values + 2 * pairs);
  }

  // Leaves the normalised, rotated and scaled head in `out`. Each run of vectors may overrun into the next.
  HWY_INLINE void prepare(const float* source, const float* gain, const float* angles, float scale,
                          float* out) {
    if (size % kPanel != 0 || pairs % kWidth != 0) {
      source = std::copy_n(source, size, staged_head.values) - size;
      angles = std::copy_n(angles, 2 * pairs, staged_angles.values) - 2 * pairs;
    }
    if (gain != nullptr) {
      normalize(source, size, gain, nullptr, epsilon, staged_head.values);
      source = staged_head.values;
    }
    const int half = pairs;
    const int end = size;
    const auto put = [&](Vector x, int i) HWY_ATTR { store(hn::Mul(x, splat(scale)), out + i); };
    for (int i = 0; i < half; i += kWidth)
      put(hn::NegMulAdd(load(source + half + i), load(angles + half + i),
                        hn::Mul(load(source + i), load(angles + i))),
          i);
    for (int i = 0; i < half; i += kWidth)
      put(hn::MulAdd(load(source + i), load(angles + half + i),
                     hn::Mul(load(source + half + i), load(angles + i))),
          half + i);
    for (int i = 2 * half; i < end; i += kWidth) put(load(source + i), i);
  }
};

template <DType kType>
void store_key(const float* key, int size, int slot, std::byte* tile) {
  constexpr size_t kSize = size_of(kType);
  std::byte* column = tile + kSize * slot;
  for (int first = 0; first < size; first += kPanel) {
    alignas(kCacheLine) std::byte rounded[kPanelRowBytes<kType>];
    store_panel_row<kType>(key + first, rounded);
#pragma GCC unroll 16
    for (int i = 0; i < kPanel; ++i) {
      if (first + i >= size) break;
      std::memcpy(column + kPanelRowBytes<kType> * (first + i), rounded + kSize * i, kSize);
    }
  }
}

// In bf16, a word of the keys has two dimensions of one position, and a word of the values has two positions.
using Words = hn::RebindToUnsigned<Floats>;

HWY_INLINE hn::Vec<Words> pair_of(Vector even, Vector odd) {
  return hn::Or(hn::ShiftRight<16>(round_factors(even)), round_factors(odd));
}

template <>
void store_key<DType::kBF16>(const float* key, int size, int slot, std::byte* tile) {
  auto* column = reinterpret_cast<uint32_t*>(tile) + slot;
  for (int first = 0; first < size; first += 2 * kWidth) {
    const Vector low = keep_first(size - first, load(key + first), hn::Zero(kFloats));
    const Vector high = keep_first(size - first - kWidth, load(key + first + kWidth), hn::Zero(kFloats));
    std::array<uint32_t, kWidth> pairs;
    hn::StoreU(pair_of(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low)), Words(),
               pairs.data());
    for (int i = 0; i < std::min(kWidth, ceil_div(size - first, 2)); ++i)
      column[kPanel * (first / 2 + i)] = pairs[i];
  }
}

// Each round parts the even columns from the odd.
HWY_INLINE void transpose(Vector (&rows)[kWidth]) {
#pragma GCC unroll 4
  for (int span = 1; span < kWidth; span *= 2) {
    Vector parted[kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kWidth / 2; ++i) {
      parted[i] = hn::ConcatEven(kFloats, rows[2 * i + 1], rows[2 * i]);
      parted[kWidth / 2 + i] = hn::ConcatOdd(kFloats, rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) rows[i] = parted[i];
  }
}

// As store_key, for all of a tile's positions.
template <DType kType>
void store_keys(const HeadBuffer* keys, int size, std::byte* tile) {
  for (int first = 0; first < size; first += kWidth) {
    alignas(kCacheLine) float columns[kWidth][kPanel];
    for (int slot = 0; slot < kPanel; slot += kWidth) {
      Vector block[kWidth];
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) block[i] = load(keys[slot + i].values + first);
      transpose(block);
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) store(block[i], columns[i] + slot);
    }
    const int count = std::min(kWidth, size - first);
    if constexpr (kType == DType::kBF16) {
      for (int i = 0; i < count; i += 2) {
        auto* words = reinterpret_cast<uint32_t*>(tile) + kPanel * ((first + i) / 2);
        for (int slot = 0; slot < kPanel; slot += kWidth)
          hn::StoreU(pair_of(load(columns[i] + slot),
                             i + 1 < count ? load(columns[i + 1] + slot) : hn::Zero(kFloats)),
                     Words(), words + slot);
      }
    } else {
      for (int i = 0; i < count; ++i)
        store_panel_row<kType>(columns[i], tile + kPanelRowBytes<kType> * (first + i));
    }
  }
}

template <DType kType>
void store_value(const float* value, int size, int slot, std::byte* values) {
  for (int first = 0; first < size; first += kPanel) {
    store_panel_row<kType>(value + first, values + kPanelRowBytes<kType> * (first + slot));
  }
}

// No other thread may be at the pair's other half.
template <>
void store_value<DType::kBF16>(const float* value, int size, int slot, std::byte* values) {
  const bool is_odd = slot % 2 == 1;
  const auto kept = hn::Set(Words(), is_odd ? 0xffffU : 0xffff0000U);
  for (int i = 0; i < size; i += kWidth) {
    auto* words =
        reinterpret_cast<uint32_t*>(values) + kPanel * (i / kPanel * (kPanel / 2) + slot / 2) + i % kPanel;
    const auto rounded = round_factors(load(value + i));
    hn::StoreU(
        hn::Or(hn::And(hn::LoadU(Words(), words), kept), is_odd ? rounded : hn::ShiftRight<16>(rounded)),
        Words(), words);
  }
}

// Rows of one tile, a head at a time: the heads' tiles are a power of two apart, and together they would
// crowd a few sets of the first-level cache.
template <DType kType>
void cache_rows(const CacheWriteOperands& operands, Range rows, Range heads, HeadWork& work) {
  const CacheView& cache = operands.cache;
  const int size = work.size;
  const int position = operands.position_of(rows.begin);
  const size_t next_head = cache.head(1) - cache.head(0);
  const size_t key_bytes = cache.page.key_bytes();
  const size_t tile_share = cache.page.tile_bytes() / kPanel;
  const size_t row_share = sizeof(float) * operands.qkv.width / cache.page.shape.heads;
  const bool is_whole = rows.size() == kPanel;
  std::byte* tile = cache.tile(operands.block_of(rows.begin), heads.begin, position);
  for (int head = heads.begin; head < heads.end; ++head, tile += next_head) {
    for (int row = rows.begin, slot = position % kPanel; row < rows.end; ++row, ++slot) {
      // A product's weights have pushed all of this out of the core's caches.
      if (is_whole && head + 1 < heads.end)
        prefetch_bytes<prefetch_to_write>(tile + next_head + tile_share * slot, tile_share);
      if (row + rows.size() < operands.qkv.rows)
        prefetch_bytes<prefetch_to_read>(
            reinterpret_cast<const std::byte*>(operands.qkv.row(row + rows.size())) + row_share * head,
            row_share);

      const float* all_heads = operands.qkv.row(row);
      float* prepared = work.heads[slot].values;
      const auto keep_scale = [&](int first) {
        if constexpr (is_scaled(kType))
          reinterpret_cast<float*>(tile + cache.page.scales_offset())[first + slot] =
              numeric::scale_for_cache(kType, {prepared, static_cast<size_t>(size)});
      };
      copy_floats(all_heads + (operands.first_value_head() + head) * size, size, prepared);
      if (operands.value_gain != nullptr)
        normalize(prepared, size, operands.value_gain, nullptr, operands.epsilon, prepared);
      keep_scale(kPanel);
      store_value<kType>(prepared, size, slot, tile + key_bytes);

      work.prepare(all_heads + (operands.query_heads + head) * size, operands.key_gain,
                   operands.angles.row(row), 1, prepared);
      keep_scale(0);
      if (!is_whole) store_key<kType>(prepared, size, slot, tile);
    }
    if (is_whole) store_keys<kType>(work.heads, size, tile);
  }
}

// The rows from the first of `rows` on that go to its tile.
Range rows_in_tile(const CacheWriteOperands& operands, Range rows) {
  const int position = operands.position_of(rows.begin);
  const int end = std::min(rows.end, rows.begin + kPanel - position % kPanel);
  if (operands.cache.page.shape.kind != CacheKind::kSelf) return {rows.begin, end};
  return Range{rows.begin, end} & operands.step->sequences[operands.step->rows[rows.begin].sequence].rows;
}

template <DType kType>
void write_cache_as(const CacheWriteOperands& operands, Range rows, Range heads) {
  const CacheShape& shape = operands.cache.page.shape;
  const Range query_heads = heads * (operands.query_heads / shape.heads);
  HeadWork work(shape.head_size, operands.epsilon, operands.angles.width / 2);
  for (Range some{rows.begin, rows.begin}; some.end < rows.end;) {
    some = rows_in_tile(operands, {some.end, rows.end});
    for (int row = some.begin; row < some.end; ++row) {
      for (int head = query_heads.begin; head < query_heads.end; ++head) {
        float* query = operands.qkv.row(row) + head * work.size;
        work.prepare(query, operands.query_gain, operands.angles.row(row), operands.query_scale,
                     work.heads[0].values);
        copy_floats(work.heads[0].values, work.size, query);
      }
    }
    if (operands.kv_heads > 0) cache_rows<kType>(operands, some, heads, work);
  }
}

void write_cache(const CacheWriteOperands& operands, Range rows, Range heads) {
  constexpr std::array kByType{write_cache_as<DType::kF32>, write_cache_as<DType::kF16>,
                               write_cache_as<DType::kBF16>, write_cache_as<DType::kFp8>,
                               write_cache_as<DType::kInt8>};
  kByType[static_cast<size_t>(operands.cache.page.type)](operands, rows, heads);
}
