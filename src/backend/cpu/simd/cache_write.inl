// Head norms, rotation and the cache write, fused.

// A head on the stack, where whole vectors may run past its end.
struct alignas(kCacheLine) HeadBuffer {
  float values[host::kMaxHeadSize + kPanel] = {};
};

struct HeadWork {
  int size = 0;
  float epsilon = 0;
  int pairs = 0;  // the dimensions after these are not rotated
  HeadBuffer head;
  HeadBuffer staged_head;
  HeadBuffer staged_angles;

  // Leaves the normalised, rotated and scaled head in `head`. Each run of vectors may overrun into the next.
  HWY_INLINE void prepare(const float* source, const float* gain, const float* angles, float scale) {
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
    const auto put = [&](Vector x, int i) HWY_ATTR { store(hn::Mul(x, splat(scale)), head.values + i); };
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
  std::byte* column = tile + kSize * slot_of(kType, slot);
  for (int first = 0; first < size; first += kPanel) {
    alignas(kCacheLine) std::byte rounded[kPanelRowBytes<kType>];
    store_panel_row<kType>(key + first, rounded);
#pragma GCC unroll 16
    for (int i = 0; i < kPanel; ++i) {
      if (first + i >= size) break;
      std::memcpy(column + kPanelRowBytes<kType> * (first + i), rounded + kSize * slot_of(kType, i), kSize);
    }
  }
}

template <DType kType>
void store_value(const float* value, int size, int slot, std::byte* values) {
  for (int first = 0; first < size; first += kPanel) {
    store_panel_row<kType>(value + first, values + kPanelRowBytes<kType> * (first + slot));
  }
}

// Up to a tile's worth of rows, a head at a time: the heads' tiles are a power of two apart, and together
// they would crowd a few sets of the first-level cache.
template <DType kType>
void cache_rows(const CacheWriteOperands& operands, Range rows, Range heads, HeadWork& work) {
  const CacheView& cache = operands.cache;
  const int size = work.size;
  std::array<size_t, kPanel> tile_offsets;  // from the head's first
  std::array<int, kPanel> slots;
  for (int i = 0; i < rows.size(); ++i) {
    const int position = operands.position_of(rows.begin + i);
    tile_offsets[i] = cache.tile(operands.block_of(rows.begin + i), 0, position) - cache.head(0);
    slots[i] = position % kPanel;
  }
  const std::span<float> prepared(work.head.values, size);
  const size_t key_bytes = cache.page.key_bytes();
  const size_t next_head = cache.head(1) - cache.head(0);
  const size_t share = cache.page.tile_bytes() / kPanel;
  const size_t row_share = sizeof(float) * operands.qkv.width / cache.page.shape.heads;
  for (int head = heads.begin; head < heads.end; ++head) {
    std::byte* tiles = cache.head(head);
    for (int i = 0; i < rows.size(); ++i) {
      const float* row = operands.qkv.row(rows.begin + i);
      std::byte* tile = tiles + tile_offsets[i];
      // A product's weights have pushed all of this out of the core's caches.
      if (head + 1 < heads.end) prefetch_bytes<prefetch_to_write>(tile + next_head + share * slots[i], share);
      if (rows.begin + i + kPanel < operands.qkv.rows)
        prefetch_bytes<prefetch_to_read>(
            reinterpret_cast<const std::byte*>(operands.qkv.row(rows.begin + i + kPanel)) + row_share * head,
            row_share);
      const auto keep_scale = [&](int first) {
        if constexpr (is_scaled(kType))
          reinterpret_cast<float*>(tile + cache.page.scales_offset())[first + slots[i]] =
              numeric::scale_for_cache(kType, prepared);
      };
      work.prepare(row + (operands.query_heads + head) * size, operands.key_gain,
                   operands.angles.row(rows.begin + i), 1);
      keep_scale(0);
      store_key<kType>(work.head.values, size, slots[i], tile);

      copy_floats(row + (operands.first_value_head() + head) * size, size, work.head.values);
      if (operands.value_gain != nullptr)
        normalize(work.head.values, size, operands.value_gain, nullptr, operands.epsilon, work.head.values);
      keep_scale(kPanel);
      store_value<kType>(work.head.values, size, slots[i], tile + key_bytes);
    }
  }
}

template <DType kType>
void write_cache_as(const CacheWriteOperands& operands, Range rows, Range heads) {
  const Range query_heads = heads * (operands.query_heads / operands.cache.page.shape.heads);
  const int size = operands.cache.page.shape.head_size;
  HeadWork work{size, operands.epsilon, operands.angles.width / 2};
  for (int first = rows.begin; first < rows.end; first += kPanel) {
    const Range some = Range{first, first + kPanel} & rows;
    for (int row = some.begin; row < some.end; ++row) {
      float* query = operands.qkv.row(row) + query_heads.begin * size;
      for (int head = query_heads.begin; head < query_heads.end; ++head, query += size) {
        work.prepare(query, operands.query_gain, operands.angles.row(row), operands.query_scale);
        copy_floats(work.head.values, size, query);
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
