#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tenon {

// The types in which weights and the KV cache are stored. The last two go with scales; kFp8 is e4m3.
enum class DType : uint8_t { kF32, kF16, kBF16, kFp8, kInt8 };

constexpr size_t size_of(DType type) { return type == DType::kF32 ? 4 : type < DType::kFp8 ? 2 : 1; }
constexpr bool is_scaled(DType type) { return type >= DType::kFp8; }

// "float32", "float16", "bfloat16", "fp8" or "int8".
std::string_view name_of(DType type);

// The first three of those names, and vLLM's "float" and "half".
std::optional<DType> parse_dtype(std::string_view name);

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16) | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

float f16_to_float(uint16_t bits);

// Rounds to nearest, ties to even.
uint16_t float_to_f16(float value);

constexpr float kMostFp8 = 448;

// The one code that stands for NaN is never made, and reads as 480.
float fp8_to_float(uint8_t bits);

// These two round to nearest, ties to even, and saturate.
inline uint8_t float_to_fp8(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  const uint32_t magnitude =
      size < std::bit_cast<uint32_t>(kMostFp8) ? size : std::bit_cast<uint32_t>(kMostFp8);
  // Floats near 2^14 are 2^-9 apart, as subnormal codes are, so the addition does the rounding.
  const uint32_t code = magnitude < std::bit_cast<uint32_t>(0x1p-6F)
                            ? std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F)
                            : (magnitude - (120U << 23) + 0x7ffffU + ((magnitude >> 20) & 1U)) >> 20;
  return static_cast<uint8_t>(((bits >> 24) & 0x80U) | code);
}

inline int8_t float_to_int8(float value) {
  value = value > -127 ? value : -127;
  value = value < 127 ? value : 127;
  return static_cast<int8_t>(std::bit_cast<uint32_t>(value + 0x1.8p23F));
}

float load_element(DType type, const std::byte* data, size_t index);
void store_element(DType type, std::byte* data, size_t index, float value);

inline float rounded_to(DType type, float value) {
  std::array<std::byte, sizeof(float)> bytes{};
  store_element(type, bytes.data(), 0, value);
  return load_element(type, bytes.data(), 0);
}

// Converts `count` elements. The two arrays must not overlap.
void convert_elements(DType from, const std::byte* source, DType to, std::byte* target, size_t count);

}  // namespace tenon
