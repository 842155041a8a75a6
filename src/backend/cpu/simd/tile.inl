// The one inner loop of every product: weights, attention scores and attention values.

constexpr int kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;
// Those left for sums once operands have theirs.
constexpr int kSumRegisters = kRegisters / 4 * 3;

constexpr int panels_that_fit(int rows) { return kSumRegisters / (rows * kPanelVectors); }

// How a tile takes bf16 weights, keys or values, whose panels have a pair of inputs in each word; see
// backend/bf16_products.h.
enum class Pairs : uint8_t {
  kNone,
  kWidened,  // a half at a time, with inputs that are floats in the order of the chain
  kNative,   // at once, with inputs that are such pairs too
};

// On x86 a tile uses every register. Left to choose them, GCC moves the sums from one to another and then
// spills some, which costs up to a quarter of the speed. So the sum `index` has a register of its own, and
// the switch is gone once the loops are unrolled. Being volatile keeps the instructions in order.
template <Pairs kPairs>
HWY_INLINE Vector add_product(Vector x, Vector y, Vector sum, [[maybe_unused]] int index) {
#if HWY_ARCH_X86
#define TENON_IN_REGISTER(n)                                                       \
  case n: {                                                                        \
    register decltype(sum.raw) raw asm("xmm" #n) = sum.raw;                        \
    if constexpr (kPairs == Pairs::kNative) {                                      \
      asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));   \
    } else {                                                                       \
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw)); \
    }                                                                              \
    return Vector{raw};                                                            \
  }
#define TENON_IN_REGISTERS(a, b, c, d) \
  TENON_IN_REGISTER(a) TENON_IN_REGISTER(b) TENON_IN_REGISTER(c) TENON_IN_REGISTER(d)
  // GCC takes the first registers for the operands.
  switch (index + kRegisters - kSumRegisters) {
    TENON_IN_REGISTERS(4, 5, 6, 7)
    TENON_IN_REGISTERS(8, 9, 10, 11)
    TENON_IN_REGISTERS(12, 13, 14, 15)
#if HWY_TARGET == HWY_AVX3
    TENON_IN_REGISTERS(16, 17, 18, 19)
    TENON_IN_REGISTERS(20, 21, 22, 23)
    TENON_IN_REGISTERS(24, 25, 26, 27)
    TENON_IN_REGISTERS(28, 29, 30, 31)
#endif
    default:
      __builtin_unreachable();
  }
#undef TENON_IN_REGISTERS
#undef TENON_IN_REGISTER
#else
  return hn::MulAdd(x, y, sum);
#endif
}

// The low or the high bf16 of each word. On x86 it is assembly, or GCC would keep the words in a register
// for their other half, and a tile has none to spare.
HWY_INLINE Vector load_halves(const std::byte* from, bool high) {
  constexpr hn::RebindToUnsigned<Floats> kWords;
#if HWY_ARCH_X86
  const auto& words = *reinterpret_cast<const std::byte(*)[sizeof(Vector)]>(from);
  decltype(Vector::raw) raw;
  if constexpr (HWY_TARGET == HWY_AVX3) {
    if (high) {
      asm volatile("vpandd %1, %2, %0" : "=v"(raw) : "m"(words), "v"(hn::Set(kWords, 0xffff0000U).raw));
    } else {
      asm volatile("vpslld $16, %1, %0" : "=v"(raw) : "m"(words));
    }
  } else if (high) {
    alignas(32) static constexpr std::array<uint16_t, kPanel> kHighHalves{
        0, 0xffff, 0, 0xffff, 0, 0xffff, 0, 0xffff, 0, 0xffff, 0, 0xffff, 0, 0xffff, 0, 0xffff};
    asm volatile("vmovdqu %1, %0\n\tvpand %2, %0, %0" : "=x"(raw) : "m"(words), "m"(kHighHalves));
  } else {
    asm volatile("vmovdqu %1, %0\n\tvpslld $16, %0, %0" : "=x"(raw) : "m"(words));
  }
  return Vector{raw};
#else
  const auto words = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(from));
  return hn::BitCast(kFloats, high ? hn::And(words, hn::Set(kWords, 0xffff0000U)) : hn::ShiftLeft<16>(words));
#endif
}

// As numeric::round_input, in the high half of each lane.
HWY_INLINE auto round_factors(Vector x) {
  const auto rounded = round_to_bf16(x);
  const auto is_tiny = hn::Lt(hn::BitCast(kInts, hn::Abs(hn::BitCast(kFloats, rounded))),
                              hn::Set(kInts, int32_t{numeric::kLeastBf16Factor} << 16));
  return hn::IfThenZeroElse(hn::RebindMask(hn::RebindToUnsigned<Floats>(), is_tiny), rounded);
}

template <typename Shorts>
HWY_INLINE void store_flushed(hn::Vec<Shorts> rounded, Shorts shorts, int16_t* to) {
  const auto is_tiny =
      hn::Lt(hn::And(rounded, hn::Set(shorts, 0x7fff)), hn::Set(shorts, numeric::kLeastBf16Factor));
  hn::StoreU(hn::IfThenZeroElse(is_tiny, rounded), shorts, to);
}

// Makes a row of inputs for a tile of pairs.
template <Pairs kPairs>
HWY_INLINE void round_row(const float* from, int width, float* to) {
  int i = 0;
#if HWY_TARGET == HWY_AVX3
  if constexpr (kPairs == Pairs::kNative) {
    auto* shorts = reinterpret_cast<int16_t*>(to);
    for (; i + 2 * kWidth <= width; i += 2 * kWidth) {
      constexpr hn::Repartition<int16_t, Floats> kShorts;
      auto rounded = hn::Zero(kShorts);
      asm("vcvtne2ps2bf16 %1, %2, %0"
          : "=v"(rounded.raw)
          : "v"(load(from + i).raw), "v"(load(from + i + kWidth).raw));
      store_flushed(rounded, kShorts, shorts + i);
    }
    for (; i < width; i += kWidth) {
      constexpr hn::Rebind<int16_t, Floats> kShorts;
      auto rounded = hn::Zero(kShorts);
      asm("vcvtneps2bf16 %1, %0"
          : "=v"(rounded.raw)
          : "v"(keep_first(width - i, load(from + i), hn::Zero(kFloats)).raw));
      store_flushed(rounded, kShorts, shorts + i);
    }
  }
#endif
  for (; i < width; i += kWidth) {
    const Vector x = keep_first(width - i, load(from + i), hn::Zero(kFloats));
    store(hn::Shuffle2301(hn::BitCast(kFloats, round_factors(x))), to + i);
  }
}

// Sums for kRows rows and kPanels panels. Lanes run across channels and each sum is one chain in ascending
// order, so the shape of the tile cannot change a bit. A row of pairs has the size of one of floats.
template <DType kType, int kRows, int kPanels, Pairs kPairs = Pairs::kNone>
struct Tile {
  static_assert(kType != DType::kBF16 && (kPairs == Pairs::kNone || kType == DType::kF32));
  static constexpr int kHalves = kPairs == Pairs::kWidened ? 2 : 1;

  using Panels = std::array<const std::byte*, kPanels>;
  static constexpr int kRowsInLine = kCacheLine / kPanelRowBytes<kType>;
  // Unrolled, a tile of three rows spills AVX2's sums.
  static constexpr int kUnroll = HWY_TARGET == HWY_AVX2 && kRows == 3 ? 1 : kRowsInLine;

  static_assert(kRows * kPanels * kPanelVectors <= kSumRegisters);

  PanelRow sums[kRows][kPanels];

  HWY_INLINE Tile() {}  // as for PanelRow

  HWY_INLINE void clear() {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int panel = 0; panel < kPanels; ++panel) sums[row][panel] = zero_row();
    }
  }

  // Adds rows[r][k] times row k of each panel, for `depth` values of k. For each cache line read from a
  // panel it prefetches one address, starting `fetched` bytes after ahead[panel] and moving on by
  // `ahead_step`.
  HWY_INLINE void accumulate(const std::array<const float*, kRows>& rows, const Panels& panels, size_t depth,
                             const Panels& ahead, size_t ahead_step, size_t fetched = 0) {
    size_t k = 0;
    ahead_step /= kRowsInLine / kUnroll;
    for (; k + kUnroll <= depth; k += kUnroll, fetched += ahead_step) {
#pragma GCC unroll 8
      for (int panel = 0; panel < kPanels; ++panel) __builtin_prefetch(ahead[panel] + fetched);
#pragma GCC unroll 4
      for (size_t i = 0; i < kUnroll; ++i) add_products(rows, panels, k + i);
    }
    for (; kUnroll > 1 && k < depth; ++k) add_products(rows, panels, k);
  }

  HWY_INLINE void add_products(const std::array<const float*, kRows>& rows, const Panels& panels, size_t k) {
#pragma GCC unroll 2
    for (int half = 0; half < kHalves; ++half) {
      if constexpr (kRows == 2 || kRows == 3) {
        add_products_by_part(rows, panels, k, half);
      } else {
        add_products_by_row(rows, panels, k, half);
      }
    }
  }

  HWY_INLINE static Vector load_part(const std::byte* row, int part, int half) {
    if constexpr (kPairs == Pairs::kWidened) return load_halves(row + part * sizeof(Vector), half == 0);
    return load_panel_row<kType>(row).parts[part];
  }

  // Holds every row's input, and one vector of weights.
  HWY_INLINE void add_products_by_part(const std::array<const float*, kRows>& rows, const Panels& panels,
                                       size_t k, int half) {
    Vector x[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) x[row] = splat(rows[row][k * kHalves + half]);
#pragma GCC unroll 32
    for (int i = 0; i < kPanels * kPanelVectors; ++i) {
      const int panel = i / kPanelVectors;
      const Vector weights = load_part(panels[panel] + k * kPanelRowBytes<kType>, i % kPanelVectors, half);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        Vector& sum = sums[row][panel].parts[i % kPanelVectors];
        sum = add_product<kPairs>(x[row], weights, sum, row * kPanels * kPanelVectors + i);
      }
    }
  }

  // Holds one input, and a row of weights: every panel's, if there are fewer panels than inputs to hold.
  HWY_INLINE void add_products_by_row(const std::array<const float*, kRows>& rows, const Panels& panels,
                                      size_t k, int half) {
    constexpr int kHeld = kPanels < kRows ? kPanels : 1;
#pragma GCC unroll 8
    for (int first = 0; first < kPanels; first += kHeld) {
      PanelRow weights[kHeld];
#pragma GCC unroll 4
      for (int i = 0; i < kHeld; ++i) {
        const size_t offset = k * kPanelRowBytes<kType>;
        if constexpr (kPairs == Pairs::kWidened) {
#pragma GCC unroll 4
          for (int part = 0; part < kPanelVectors; ++part)
            weights[i].parts[part] = load_part(panels[first + i] + offset, part, half);
        } else {
          weights[i] = load_panel_row<kType>(panels[first + i] + offset);
        }
      }
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Vector x = splat(rows[row][k * kHalves + half]);
#pragma GCC unroll 4
        for (int i = 0; i < kHeld * kPanelVectors; ++i) {
          Vector& sum = sums[row][first + i / kPanelVectors].parts[i % kPanelVectors];
          sum = add_product<kPairs>(x, weights[i / kPanelVectors].parts[i % kPanelVectors], sum,
                                    (row * kPanels + first) * kPanelVectors + i);
        }
      }
    }
  }

  // The sums in memory are rows of `stride` floats, with the panels side by side.
  HWY_INLINE void save(float* to, size_t stride) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 32
      for (int i = 0; i < kPanels * kPanelVectors; ++i) {
        store(sums[row][i / kPanelVectors].parts[i % kPanelVectors], to + stride * row + i * kWidth);
      }
    }
  }

  HWY_INLINE void restore(const float* from, size_t stride) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 32
      for (int i = 0; i < kPanels * kPanelVectors; ++i) {
        sums[row][i / kPanelVectors].parts[i % kPanelVectors] = load(from + stride * row + i * kWidth);
      }
    }
  }
};
