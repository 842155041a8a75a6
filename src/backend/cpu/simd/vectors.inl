// Vectors, and the loads and stores of panel rows. Like the other files here, it is part of kernels.cpp.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kWidth = static_cast<int>(hn::MaxLanes(kFloats));
constexpr int kPanelVectors = kPanel / kWidth;
constexpr size_t kCacheLine = 64;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

static_assert(kPanel == numeric::kLanes && kPanel % kWidth == 0);

HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

// Takes the line from the core that last read it. GCC would emit a plain prefetch, as the targets do not name
// this instruction; the processors with AVX2 that lack it treat it as a no-op.
HWY_INLINE void prefetch_to_write(const void* address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

HWY_INLINE void prefetch_to_read(const void* address) { __builtin_prefetch(address); }

template <void (*kPrefetch)(const void*)>
HWY_INLINE void prefetch_bytes(const std::byte* first, size_t count) {
  for (size_t at = 0; at < count; at += kCacheLine) kPrefetch(first + at);
}

// Selects the first `count` lanes; any count will do.
HWY_INLINE auto first_lanes(int count) {
  return hn::FirstN(kFloats, static_cast<size_t>(std::clamp(count, 0, kWidth)));
}

// `value` in the lanes before `count`, and `rest` in the others.
HWY_INLINE Vector keep_first(int count, Vector value, Vector rest) {
  return count >= kWidth ? value : hn::IfThenElse(first_lanes(count), value, rest);
}

// For a head, which is too short to repay a call. Nothing past its end is touched.
HWY_INLINE void copy_floats(const float* from, int count, float* to) {
  if (count % kWidth != 0) {
    std::copy_n(from, count, to);
    return;
  }
  for (int i = 0; i < count; i += kWidth) {
    Vector x = load(from + i);
    asm("" : "+m"(*to));  // or GCC makes a call of the loop
    store(x, to + i);
  }
}

struct PanelRow {
  // An implicit constructor would lack the target's attributes, which NEON's vectors need.
  HWY_INLINE PanelRow() {}

  Vector parts[kPanelVectors];
};

HWY_INLINE PanelRow zero_row() {
  PanelRow row;
  for (Vector& part : row.parts) part = hn::Zero(kFloats);
  return row;
}

HWY_INLINE float fold(const PanelRow& row) {
  numeric::Lanes lanes;
  for (int part = 0; part < kPanelVectors; ++part) store(row.parts[part], &lanes[part * kWidth]);
  return numeric::fold(lanes);
}

template <DType kType>
constexpr size_t kPanelRowBytes = size_of(kType) * kPanel;

template <DType kType>
HWY_INLINE Vector load_bytes(const int8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), from);
  if constexpr (kType == DType::kInt8) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
  } else {
    // As fp8_to_float: by way of a half, since its subnormal values are normal floats.
    constexpr hn::Rebind<int16_t, Floats> kShorts;
    const auto halves = hn::AndNot(hn::Set(kShorts, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(kShorts, bytes)));
    return hn::Mul(hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves)),
                   splat(256));
  }
}

template <DType kType>
HWY_INLINE PanelRow load_panel_row(const std::byte* from) {
  PanelRow row;
  if constexpr (kType == DType::kBF16) {
    constexpr hn::CappedTag<uint32_t, kPanel / 2> kWords;
    const auto high_half = hn::Set(kWords, 0xffff0000U);
    const auto* words = reinterpret_cast<const uint32_t*>(from);
#if HWY_TARGET == HWY_AVX3
    const auto pairs = hn::LoadU(kWords, words);
    row.parts[0] = hn::BitCast(kFloats, hn::Combine(hn::RebindToUnsigned<Floats>(), hn::And(pairs, high_half),
                                                    hn::ShiftLeft<16>(pairs)));
#else
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors / 2; ++part) {
      const auto pairs = hn::LoadU(kWords, words + part * kWidth);
      row.parts[part] = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
      row.parts[kPanelVectors / 2 + part] = hn::BitCast(kFloats, hn::And(pairs, high_half));
    }
#endif
  } else {
#pragma GCC unroll 4
    for (int part = 0; part < kPanelVectors; ++part) {
      if constexpr (kType == DType::kInt8 || kType == DType::kFp8) {
        row.parts[part] = load_bytes<kType>(reinterpret_cast<const int8_t*>(from) + part * kWidth);
      } else if constexpr (kType == DType::kF16) {
        const auto* halves = reinterpret_cast<const hwy::float16_t*>(from) + part * kWidth;
        row.parts[part] = hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), halves));
      } else {
        row.parts[part] = load(reinterpret_cast<const float*>(from) + part * kWidth);
      }
    }
  }
  return row;
}

// As float_to_bf16, leaving the result in the high half of each lane.
template <typename V>
HWY_INLINE auto round_to_bf16(V value) {
  const hn::RebindToUnsigned<hn::DFromV<V>> words;
  const auto bits = hn::BitCast(words, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1U));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(words, 0x7fffU)), odd);
  const auto is_number = hn::RebindMask(words, hn::Eq(value, value));
  return hn::And(hn::IfThenElse(is_number, rounded, hn::Or(bits, hn::Set(words, 0x400000U))),
                 hn::Set(words, 0xffff0000U));
}

// Rounds kPanel floats to a panel's row.
template <DType kType>
HWY_INLINE void store_panel_row(const float* from, std::byte* to) {
  static_assert(kType != DType::kBF16);
  if constexpr (kType == DType::kF16) {
    constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;
    for (int i = 0; i < kPanel; i += kWidth) {
      hn::StoreU(hn::DemoteTo(kHalves, load(from + i)), kHalves, reinterpret_cast<hwy::float16_t*>(to) + i);
    }
  } else if constexpr (kType == DType::kFp8) {
    for (int i = 0; i < kPanel; ++i) to[i] = std::byte{float_to_fp8(from[i])};
  } else if constexpr (kType == DType::kInt8) {
    for (int i = 0; i < kPanel; ++i) to[i] = static_cast<std::byte>(float_to_int8(from[i]));
  } else {
    std::memcpy(to, from, kPanelRowBytes<kType>);
  }
}
