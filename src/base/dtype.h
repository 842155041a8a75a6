#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tenon {

// The types in which weights and the KV cache are stored.
enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

// "float32", "float16" or "bfloat16".
std::string_view name_of(DType type);

// Those names, and vLLM's "float" and "half".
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

float load_element(DType type, const std::byte* data, size_t index);
void store_element(DType type, std::byte* data, size_t index, float value);

// Converts `count` elements. The two arrays must not overlap.
void convert_elements(DType from, const std::byte* source, DType to, std::byte* target, size_t count);

}  // namespace tenon
