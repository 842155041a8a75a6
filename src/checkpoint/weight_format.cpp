#include "checkpoint/weight_format.h"

#include <algorithm>
#include <array>

namespace tenon {

std::string_view name_of(Quantization quantization) {
  constexpr std::array kNames{"none",  "int8",    "int4", "fp8", "awq", "gptq", "compressed-tensors",
                              "mxfp4", "modelopt"};
  return kNames.at(static_cast<size_t>(quantization));
}

float WeightFormat::value_of(int stored, float zero) const {
  if (is_integer()) return static_cast<float>(stored - middle()) - zero;
  return is_fp4() ? static_cast<float>(kDoubledFp4.at(stored)) / 2
                  : fp8_to_float(static_cast<uint8_t>(stored));
}

void QuantizedRows::clear(int rows) const {
  for (int row = 0; row < rows; ++row) {
    std::ranges::fill(scales(row), 0.0F);
    std::ranges::fill(zeros(row), 0.0F);
    std::ranges::fill(codes(row), static_cast<uint8_t>(format.middle()));
  }
}

}  // namespace tenon
