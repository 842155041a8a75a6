#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include "frontend/field.h"

namespace tenon {

// How a reply spells its vectors.
struct VectorEncoding {
  enum class Format : uint8_t { kFloat, kBase64, kBytes, kBytesOnly };
  enum class Type : uint8_t { kFloat32, kFloat16, kBfloat16, kFp8E4m3, kFp8E5m2 };
  enum class Endianness : uint8_t { kNative, kLittle, kBig };

  // From encoding_format, embed_dtype and endianness. Throws RequestError.
  static VectorEncoding read(const Field& request);

  bool is_binary() const { return format >= Format::kBytes; }
  size_t element_bytes() const { return type == Type::kFloat32 ? 4 : type <= Type::kBfloat16 ? 2 : 1; }
  std::string_view type_name() const;
  std::string_view endianness_name() const;
  void append_bytes(std::string& bytes, std::span<const float> values) const;

  Format format = Format::kFloat;
  Type type = Type::kFloat32;
  Endianness endianness = Endianness::kNative;
};

std::string base64_of(std::string_view bytes);

}  // namespace tenon
