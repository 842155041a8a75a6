#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>

namespace tenon::emulation {

constexpr int kMostDimensions = 3;

// What a CUtensorMap holds. Dimensions beyond its rank have a size of 1.
struct TensorMap {
  static constexpr uint64_t kSignature = 0x54454e534f52;

  uint32_t row_bytes() const { return box[0] * element_bytes; }
  uint32_t box_bytes() const { return row_bytes() * box[1] * box[2]; }

  uint64_t signature = kSignature;
  std::byte* data = nullptr;
  std::array<int64_t, kMostDimensions> sizes{1, 1, 1};
  std::array<int64_t, kMostDimensions> strides{};  // in bytes
  std::array<uint32_t, kMostDimensions> box{1, 1, 1};
  uint32_t rank = 0;
  uint32_t element_bytes = 0;
  uint32_t span = 0;  // of the swizzle
};

// Dies unless the driver has encoded it.
TensorMap decode(const CUtensorMap& map);

}  // namespace tenon::emulation
