#include "server/vector_encoding.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include "base/dtype.h"
#include "base/range.h"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr auto kFormats = std::to_array<std::string_view>({"float", "base64", "bytes", "bytes_only"});
constexpr auto kTypes =
    std::to_array<std::string_view>({"float32", "float16", "bfloat16", "fp8_e4m3", "fp8_e5m2"});
constexpr auto kEndiannesses = std::to_array<std::string_view>({"native", "little", "big"});

// The first of `names` is the default.
template <typename Choice>
Choice read_choice(const Field& field, std::span<const std::string_view> names) {
  const auto known = field ? std::ranges::find(names, field.text()) : names.begin();
  if (known == names.end())
    field.reject("must be one of {}, not \"{:.50}\"", fmt::join(names, ", "), field.text());
  return static_cast<Choice>(known - names.begin());
}

// It is the upper half of a float16. A tie that only the first rounding made goes the way of the value.
uint8_t float_to_e5m2(float value) {
  const uint16_t half = float_to_f16(value);
  const float rounded = std::abs(f16_to_float(half));
  const bool tie_goes_up = rounded == std::abs(value) ? (half & 0x100U) != 0 : rounded < std::abs(value);
  return static_cast<uint8_t>((half + 0x7fU + (tie_goes_up ? 1U : 0U)) >> 8);
}

}  // namespace

VectorEncoding VectorEncoding::read(const Field& request) {
  const VectorEncoding encoding{read_choice<Format>(request["encoding_format"], kFormats),
                                read_choice<Type>(request["embed_dtype"], kTypes),
                                read_choice<Endianness>(request["endianness"], kEndiannesses)};
  if (encoding.format == Format::kFloat && encoding.type != Type::kFloat32) {
    request["embed_dtype"].reject("needs encoding_format base64, bytes or bytes_only");
  }
  return encoding;
}

std::string_view VectorEncoding::type_name() const { return kTypes.at(static_cast<size_t>(type)); }

std::string_view VectorEncoding::endianness_name() const {
  return kEndiannesses.at(static_cast<size_t>(endianness));
}

void VectorEncoding::append_bytes(std::string& bytes, std::span<const float> values) const {
  constexpr std::array kStored{DType::kF32, DType::kF16, DType::kBF16};
  const size_t size = element_bytes();
  bytes.resize(bytes.size() + values.size() * size);
  const std::span added = std::as_writable_bytes(std::span(bytes)).last(values.size() * size);
  if (size == 1) {
    std::ranges::transform(values, added.begin(), [&](float value) {
      return std::byte{type == Type::kFp8E4m3 ? float_to_fp8(value) : float_to_e5m2(value)};
    });
    return;
  }
  convert_elements(DType::kF32, std::as_bytes(values).data(), kStored.at(static_cast<size_t>(type)),
                   added.data(), values.size());
  if (endianness != Endianness::kBig) return;
  for (size_t at = 0; at < added.size(); at += size) std::ranges::reverse(added.subspan(at, size));
}

std::string base64_of(std::string_view bytes) {
  std::string text(4 * ceil_div(bytes.size(), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  return text;
}

}  // namespace tenon
