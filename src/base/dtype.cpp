#include "base/dtype.h"

#include <array>
#include <cstring>
#include "base/in_runs.h"

namespace tenon {

std::string_view name_of(DType type) {
  constexpr std::array kNames{"float32", "float16", "bfloat16", "fp8", "int8"};
  return kNames.at(static_cast<size_t>(type));
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (name == "float32" || name == "float") return DType::kF32;
  if (name == "float16" || name == "half") return DType::kF16;
  if (name == "bfloat16") return DType::kBF16;
  return std::nullopt;
}

float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // A mask and not a branch, so that loops of this are vectorized.
  const uint32_t not_finite = 0x7f800000U & (0U - static_cast<uint32_t>(magnitude >= (0x7c00U << 13)));
  // Scaling by the difference of the exponent biases is exact, for subnormal values too.
  return std::bit_cast<float>(sign | not_finite |
                              std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F));
}

uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {
    half = 0x7c00U;
  } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    half = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(sign | half);
}

float fp8_to_float(uint8_t bits) {
  return 256 * f16_to_float(static_cast<uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
}

float load_element(DType type, const std::byte* data, size_t index) {
  if (type == DType::kFp8) return fp8_to_float(std::to_integer<uint8_t>(data[index]));
  if (type == DType::kInt8) return std::to_integer<int8_t>(data[index]);
  if (type == DType::kF32) {
    float value = 0;
    std::memcpy(&value, data + 4 * index, 4);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, data + 2 * index, 2);
  return type == DType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
}

void store_element(DType type, std::byte* data, size_t index, float value) {
  if (is_scaled(type)) {
    data[index] =
        type == DType::kFp8 ? std::byte{float_to_fp8(value)} : static_cast<std::byte>(float_to_int8(value));
    return;
  }
  if (type == DType::kF32) {
    std::memcpy(data + 4 * index, &value, 4);
    return;
  }
  const uint16_t bits = type == DType::kF16 ? float_to_f16(value) : float_to_bf16(value);
  std::memcpy(data + 2 * index, &bits, 2);
}

namespace {

template <typename From, typename To, To (*kConvert)(From)>
[[gnu::flatten]] void convert_as(const std::byte* source, std::byte* target, size_t count) {
  in_runs(count, [=](size_t i) {
    From before{};
    std::memcpy(&before, source + sizeof before * i, sizeof before);
    const To after = kConvert(before);
    std::memcpy(target + sizeof after * i, &after, sizeof after);
  });
}

}  // namespace

void convert_elements(DType from, const std::byte* source, DType to, std::byte* target, size_t count) {
  using enum DType;
  if (from == to) {
    std::memcpy(target, source, count * size_of(to));
  } else if (to == kF32 && !is_scaled(from)) {
    const auto widen = from == kBF16 ? convert_as<uint16_t, float, bf16_to_float>
                                     : convert_as<uint16_t, float, f16_to_float>;
    widen(source, target, count);
  } else if (from == kF32 && !is_scaled(to)) {
    const auto narrow =
        to == kBF16 ? convert_as<float, uint16_t, float_to_bf16> : convert_as<float, uint16_t, float_to_f16>;
    narrow(source, target, count);
  } else {
    for (size_t i = 0; i < count; ++i) store_element(to, target, i, load_element(from, source, i));
  }
}

}  // namespace tenon
