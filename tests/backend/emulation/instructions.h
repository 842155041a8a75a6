#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

// What PTX instructions compute, given the registers of all 32 lanes, as the PTX ISA defines it. Nothing here
// knows how the kernels use them, so the same functions can be compared with a real GPU.
namespace tenon::emulation {

constexpr int kLanes = 32;

// [lane][register]. Of two 16-bit elements in a register, the first is in the low half.
template <typename Register, size_t kCount>
using Lanes = std::array<std::array<Register, kCount>, kLanes>;

inline float float_of(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// cvt.f32.f16, without branches so that loops of it are vectorised.
inline float f16_to_float(uint16_t bits) {
  const int32_t magnitude = bits & 0x7fff;
  const uint32_t is_denormal = magnitude < 0x0400 ? ~0U : 0U;
  const uint32_t denormal = bits_of(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  return float_of((bits & 0x8000U) << 16 | (denormal & is_denormal) | (normal & ~is_denormal));
}

inline float bf16_to_float(uint16_t bits) { return float_of(uint32_t{bits} << 16); }

// Drops low bits: to nearest, ties to even.
inline uint32_t round_off(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

constexpr uint16_t kCanonicalNan = 0x7fff;

// cvt.rn.f16.f32
inline uint16_t float_to_f16(float value) {
  if (std::isnan(value)) return kCanonicalNan;
  const uint32_t sign = bits_of(value) >> 16 & 0x8000;
  const float size = std::fabs(value);
  if (size >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00);
  // Floats just above a half are as far apart as 16-bit denormals are.
  if (size < 0x1p-14F) return static_cast<uint16_t>(sign | (bits_of(size + 0.5F) - bits_of(0.5F)));
  return static_cast<uint16_t>(sign | round_off(bits_of(size) - (112U << 23), 13));
}

// cvt.rn.bf16.f32
inline uint16_t float_to_bf16(float value) {
  return std::isnan(value) ? kCanonicalNan : static_cast<uint16_t>(round_off(bits_of(value), 16));
}

// An e4m3 number has no infinities, and one NaN of each sign.
inline float e4m3_to_float(uint8_t bits) {
  const int32_t magnitude = bits & 0x7f;
  const uint32_t is_denormal = magnitude < 0x08 ? ~0U : 0U;
  const uint32_t denormal = bits_of(static_cast<float>(magnitude) * 0x1p-9F);
  const uint32_t normal = (magnitude << 20) + (magnitude == 0x7f ? 240 << 23 : 120 << 23);
  return float_of((bits & 0x80U) << 24 | (denormal & is_denormal) | (normal & ~is_denormal));
}

// One half of cvt.rn.satfinite.e4m3x2.f32
inline uint8_t float_to_e4m3(float value) {
  if (std::isnan(value)) return 0x7f;
  const uint32_t sign = bits_of(value) >> 24 & 0x80;
  const float size = std::min(std::fabs(value), 448.0F);
  // Floats just above 2^14 are as far apart as its denormals are.
  if (size < 0x1p-6F) return static_cast<uint8_t>(sign | (bits_of(size + 0x1p14F) - bits_of(0x1p14F)));
  return static_cast<uint8_t>(sign | round_off(bits_of(size) - (120U << 23), 20));
}

// a b + c of 16-bit numbers. If it is not exact its last bit is set, so that rounding it to 16 bits gives
// what rounding the exact value would.
inline float fma_to_odd(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const auto rounded = static_cast<float>(sum);
  if (rounded == sum && sum - product == c && sum - c == product) return rounded;
  if (!std::isfinite(rounded) || bits_of(rounded) % 2 == 1) return rounded;
  const double of_c = sum - product;
  const double lost = (sum - rounded) + ((product - (sum - of_c)) + (c - of_c));
  return lost == 0 ? rounded : std::nextafter(rounded, lost > 0 ? INFINITY : -INFINITY);
}

enum class Element : uint8_t { kF16, kBF16, kE4M3 };

template <Element kElement>
using Bits = std::conditional_t<kElement == Element::kE4M3, uint8_t, uint16_t>;

template <Element kElement>
float widen(Bits<kElement> bits) {
  if constexpr (kElement == Element::kE4M3) {
    return e4m3_to_float(bits);
  } else {
    return kElement == Element::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
  }
}

// fma.rn.f16x2 and fma.rn.bf16x2
template <Element kElement>
uint32_t fma_x2(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t d = 0;
  for (const int shift : {0, 16}) {
    const auto half_of = [&](uint32_t word) { return widen<kElement>(static_cast<uint16_t>(word >> shift)); };
    const float sum = fma_to_odd(half_of(a), half_of(b), half_of(c));
    d |= uint32_t{kElement == Element::kF16 ? float_to_f16(sum) : float_to_bf16(sum)} << shift;
  }
  return d;
}

// ex2.approx.ftz.f32, which on a GPU may be two units in the last place away from this.
inline float exp2(float x) { return x < -126.0F ? 0.0F : std::exp2(x); }

// Where element i of a lane's fragment lies in its matrix. An m16n8k8 fragment is the first half of the
// m16n8k16 one.
struct Place {
  int row;
  int column;
};

constexpr int group_of(int lane) { return lane >> 2; }
constexpr int place_in_group(int lane) { return lane % 4; }

// A register holds `packed` elements: two of 16 bits, or in m16n8k32 four of 8.
constexpr Place place_in_a(int lane, int i, int packed = 2) {
  const int word = i / packed;
  return {group_of(lane) + word % 2 * 8, (place_in_group(lane) + word / 2 * 4) * packed + i % packed};
}

constexpr Place place_in_b(int lane, int i, int packed = 2) {
  return {(place_in_group(lane) + i / packed * 4) * packed + i % packed, group_of(lane)};
}

constexpr Place place_in_c(int lane, int i) {
  return {group_of(lane) + (i < 2 ? 0 : 8), place_in_group(lane) * 2 + (i & 1)};
}

template <Element kElement>
constexpr int kPacked = sizeof(uint32_t) / sizeof(Bits<kElement>);

template <Element kElement, size_t kCount>
Lanes<float, kPacked<kElement> * kCount> widen(const Lanes<uint32_t, kCount>& registers) {
  constexpr size_t kElements = kPacked<kElement> * kCount * kLanes;
  Bits<kElement> narrow[kElements];
  float floats[kElements];
  std::memcpy(narrow, &registers, sizeof narrow);
  for (size_t i = 0; i < kElements; ++i) floats[i] = widen<kElement>(narrow[i]);
  Lanes<float, kPacked<kElement> * kCount> elements;
  std::memcpy(&elements, floats, sizeof floats);
  return elements;
}

// mma.sync.aligned.m16n8k{8,16,32}.row.col.f32: d += a b. The ISA leaves the order and the rounding of the
// additions open, so a GPU gives the same bits only where every partial sum is exact.
template <Element kElement, int kDepth>
void mma(Lanes<float, 4>& d, const Lanes<uint32_t, kDepth / 2 / kPacked<kElement>>& a,
         const Lanes<uint32_t, kDepth / 4 / kPacked<kElement>>& b) {
  const auto a_elements = widen<kElement>(a);
  const auto b_elements = widen<kElement>(b);
  using Row = float __attribute__((vector_size(8 * sizeof(float))));
  float right[kDepth][8];
  for (int group = 0; group < 8; ++group) {
    for (int lane = 0; lane < 4; ++lane) {
      for (int i = 0; i < kDepth / 4; ++i) {
        const Place place = place_in_b(4 * group + lane, i, kPacked<kElement>);
        right[place.row][place.column] = b_elements[4 * group + lane][i];
      }
    }
  }
  Row right_rows[kDepth];
  std::memcpy(right_rows, right, sizeof right);
  // A group of four lanes has the same two rows of A and of D, eight apart.
  for (int group = 0; group < 8; ++group) {
    Row product[2] = {};
    for (int lane = 0; lane < 4; ++lane) {
      for (int i = 0; i < kDepth / 2; ++i) {
        const Place place = place_in_a(lane, i, kPacked<kElement>);
        product[place.row / 8] += a_elements[4 * group + lane][i] * right_rows[place.column];
      }
    }
    for (int lane = 0; lane < 4; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const Place place = place_in_c(lane, i);
        d[4 * group + lane][i] += product[place.row / 8][place.column];
      }
    }
  }
}

// ldmatrix.sync.aligned.m8n8.x4{.trans}.b16. Lanes 8m to 8m + 7 give the rows of matrix m, which goes to
// register m. Each group of four lanes receives a row, or if transposed a column, two elements to a lane.
template <bool kTransposed>
void ldmatrix(Lanes<uint32_t, 4>& r, const std::array<const void*, kLanes>& rows) {
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kLanes; ++lane) std::memcpy(matrices[lane / 8][lane % 8], rows[lane], 16);
  for (int lane = 0; lane < kLanes; ++lane) {
    const int line = group_of(lane);
    const int first = place_in_group(lane) * 2;
    for (int m = 0; m < 4; ++m) {
      const uint32_t low = kTransposed ? matrices[m][first][line] : matrices[m][line][first];
      const uint32_t high = kTransposed ? matrices[m][first + 1][line] : matrices[m][line][first + 1];
      r[lane][m] = low | high << 16;
    }
  }
}

// stmatrix.sync.aligned.m8n8.x{2,4}.trans.b16, which undoes ldmatrix.
template <int kMatrices>
void stmatrix_transposed(const std::array<void*, kLanes>& rows, const Lanes<uint32_t, 4>& r) {
  uint16_t matrices[kMatrices][8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int first = place_in_group(lane) * 2;
    for (int m = 0; m < kMatrices; ++m) {
      matrices[m][first][group_of(lane)] = static_cast<uint16_t>(r[lane][m]);
      matrices[m][first + 1][group_of(lane)] = static_cast<uint16_t>(r[lane][m] >> 16);
    }
  }
  for (int lane = 0; lane < 8 * kMatrices; ++lane) std::memcpy(rows[lane], matrices[lane / 8][lane % 8], 16);
}

// shfl.sync.bfly.b32 over the whole warp.
inline std::array<uint32_t, kLanes> shuffle_xor(const std::array<uint32_t, kLanes>& values,
                                                const std::array<int, kLanes>& masks) {
  std::array<uint32_t, kLanes> results{};
  for (int lane = 0; lane < kLanes; ++lane) results[lane] = values[(lane ^ masks[lane]) % kLanes];
  return results;
}

// shfl.sync.idx.b32 over the whole warp.
inline std::array<uint32_t, kLanes> shuffle_from(const std::array<uint32_t, kLanes>& values,
                                                 const std::array<int, kLanes>& sources) {
  std::array<uint32_t, kLanes> results{};
  for (int lane = 0; lane < kLanes; ++lane) results[lane] = values[sources[lane] & (kLanes - 1)];
  return results;
}

// What cp.async of 16 bytes leaves at `to`, with a source size of `bytes`.
inline void cp_async(void* to, const void* from, int bytes) {
  if (bytes == 16) {
    std::memcpy(to, from, 16);
    return;
  }
  std::memset(to, 0, 16);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace tenon::emulation
