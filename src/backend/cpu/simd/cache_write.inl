// Head norms, rotation and the cache write, fused.

// A head on the stack, where whole vectors may run past its end.
struct alignas(kCacheLine) HeadBuffer {
  float values[host::kMaxHeadSize + kPanel] = {};
};

// A row's rotation as two multipliers for each dimension: one for itself, and one for its partner.
struct Rotation {
  HeadBuffer own;
  HeadBuffer partner;
  int pairs = 0;  // the dimensions after these are not rotated

  void set(std::span<const float> angles) {
    pairs = static_cast<int>(angles.size()) / 2;
    for (int i = 0; i < pairs; ++i) {
      own.values[i] = own.values[pairs + i] = angles[i];
      partner.values[i] = -angles[pairs + i];
      partner.values[pairs + i] = angles[pairs + i];
    }
  }
};

struct HeadWork {
  int size = 0;
  float epsilon = 0;
  Rotation rotation;
  HeadBuffer head;
  HeadBuffer swapped;

  // Leaves the normalised, rotated and scaled head in `head`.
  void prepare(const float* source, const float* gain, float scale) {
    float* x = head.values;
    std::copy_n(source, size, x);
    if (gain != nullptr) normalize(x, size, gain, nullptr, epsilon, x);
    const int pairs = rotation.pairs;
    std::copy_n(x + pairs, pairs, swapped.values);
    std::copy_n(x, pairs, swapped.values + pairs);
    for (int i = 0; i < size; i += kWidth) {
      const Vector plain = load(x + i);
      const Vector rotated = hn::MulAdd(load(swapped.values + i), load(rotation.partner.values + i),
                                        hn::Mul(plain, load(rotation.own.values + i)));
      store(hn::Mul(keep_first(2 * pairs - i, rotated, plain), splat(scale)), x + i);
    }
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

template <DType kType>
void write_cache_as(const CacheWriteOperands& operands, Range rows) {
  const PageGeometry& page = operands.cache.page;
  const int size = page.shape.head_size;
  HeadWork work{size, operands.epsilon};
  for (int row = rows.begin; row < rows.end; ++row) {
    if (operands.angles.data != nullptr) work.rotation.set(operands.angles[row]);
    float* query = operands.qkv.row(row);
    for (int head = 0; head < operands.query_heads; ++head, query += size) {
      work.prepare(query, operands.query_gain, operands.query_scale);
      std::copy_n(work.head.values, size, query);
    }

    if (operands.kv_heads == 0) continue;
    const int position = operands.position_of(row);
    const BlockId block = operands.block_of(row);
    const float* keys = query;
    const float* values = operands.qkv.row(row) + operands.first_value_head() * size;
    for (int head = 0; head < page.shape.heads; ++head) {
      std::byte* tile = operands.cache.tile(block, head, position);
      float* scales = reinterpret_cast<float*>(tile + page.scales_offset()) + position % kPanel;
      const std::span<float> prepared(work.head.values, size);
      work.prepare(keys + head * size, operands.key_gain, 1);
      if constexpr (is_scaled(kType)) scales[0] = numeric::scale_for_cache(kType, prepared);
      store_key<kType>(work.head.values, size, position % kPanel, tile);
      std::copy_n(values + head * size, size, work.head.values);
      if (operands.value_gain != nullptr)
        normalize(work.head.values, size, operands.value_gain, nullptr, operands.epsilon, work.head.values);
      if constexpr (is_scaled(kType)) scales[kPanel] = numeric::scale_for_cache(kType, prepared);
      store_value<kType>(work.head.values, size, position % kPanel, tile + page.key_bytes());
    }
  }
}

void write_cache(const CacheWriteOperands& operands, Range rows) {
  constexpr std::array kByType{write_cache_as<DType::kF32>, write_cache_as<DType::kF16>,
                               write_cache_as<DType::kBF16>, write_cache_as<DType::kFp8>,
                               write_cache_as<DType::kInt8>};
  kByType[static_cast<size_t>(operands.cache.page.type)](operands, rows);
}
