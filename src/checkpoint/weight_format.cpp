#include "checkpoint/weight_format.h"

#include <algorithm>
#include <array>

namespace tenon {

std::string_view name_of(Quantization quantization) {
  constexpr std::array kNames{"none", "int8", "int4", "fp8", "awq", "gptq", "compressed-tensors"};
  return kNames.at(static_cast<size_t>(quantization));
}

void QuantizedRows::clear(int rows) const {
  for (int row = 0; row < rows; ++row) {
    std::ranges::fill(scales(row), 0.0F);
    std::ranges::fill(zeros(row), 0.0F);
    std::ranges::fill(codes(row), static_cast<uint8_t>(format.middle()));
  }
}

}  // namespace tenon
