#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <array>
#include "base/dtype.h"
#include "base/range.h"

namespace tenon {

// The values of --quantization. Tenon makes the first three at load; the others name checkpoints' formats.
enum class Quantization : uint8_t {
  kOff,
  kInt8,
  kInt4,
  kFp8,
  kAwq,
  kGptq,
  kCompressedTensors,
  kMxFp4,
  kModelOpt
};

std::string_view name_of(Quantization quantization);

// Quantized inputs go in blocks of this many, the last of which is filled with zeros.
constexpr int kQuantBlock = 32;

// How a matrix is stored. An integer code stands for scale * (code - middle() - zero), and a float for
// scale * its value. Each channel has a scale, and perhaps a zero, for each group of inputs.
struct WeightFormat {
  enum class Code : uint8_t {
    kPlain,
    kInt8,
    kInt4,
    kFp8,
    kMxFp4,  // E2M1, with a power of two for each block
    kNvFp4,  // E2M1, with an 8-bit float for each half of a block, and the vector NAME + kChannelScalesSuffix
  };

  Code code = Code::kPlain;  // which is the model's dtype
  int group = kQuantBlock;   // a multiple of that
  DType scale_type = DType::kBF16;
  bool has_zeros = false;  // whole numbers from -128 to 127
  // Whether the inputs are stored in another order, which the tensor NAME + kOrderSuffix gives.
  bool reordered = false;
  // Whether 8-bit codes keep to kMostWeightNorm, as Tenon's own do.
  bool bounded = false;

  bool is_quantized() const { return code != Code::kPlain; }
  bool is_integer() const { return code == Code::kInt8 || code == Code::kInt4; }
  bool is_fp4() const { return code == Code::kMxFp4 || code == Code::kNvFp4; }
  // Whether the CPU multiplies it by inputs that are rounded to integers.
  bool has_integer_products() const { return is_integer() || is_fp4(); }
  int bits() const { return code == Code::kInt4 || is_fp4() ? 4 : 8; }
  constexpr int scales_in_group() const { return code == Code::kNvFp4 ? 2 : 1; }
  int middle() const { return code == Code::kInt8 ? 128 : code == Code::kInt4 ? 8 : 0; }
  // What a code stands for, before its scale.
  float value_of(int stored, float zero) const;
  int groups(int inputs) const { return ceil_div(inputs, group); }

  // For one channel: a group's scale and zero, a block's codes, and all of it.
  size_t header_bytes() const {
    return size_of(scale_type) * scales_in_group() + (has_zeros ? size_of(DType::kBF16) : 0);
  }
  size_t block_bytes() const { return kQuantBlock * bits() / 8; }
  size_t channel_bytes(int inputs) const {
    return header_bytes() * groups(inputs) + block_bytes() * ceil_div(inputs, kQuantBlock);
  }

  bool operator==(const WeightFormat&) const = default;
};

constexpr WeightFormat kMxFp4Format{.code = WeightFormat::Code::kMxFp4};
constexpr WeightFormat kNvFp4Format{.code = WeightFormat::Code::kNvFp4, .scale_type = DType::kFp8};

// Twice the value of each E2M1 code, which is a whole number.
constexpr std::array<int8_t, 16> kDoubledFp4{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// A block has two halves: inputs 0, 1, 4, 5 and so on, and the others. If the Euclidean norms of a half's
// weight codes and input codes keep to these, their products sum to less than 2^15, and AVX2 can add them up
// in 16 bits, which doubles its speed. It costs the weights about a third of a bit.
constexpr int kMostWeightNorm = 204;
constexpr int kMostInputNorm = 160;
// Rounding moves each of a half's 16 codes by at most a half, and so their norm by at most this.
constexpr int kNormFromRounding = 2;
static_assert(kMostWeightNorm * kMostInputNorm < (1 << 15));

// Ends the name of a vector that gives, for each place in a reordered matrix, the input that is stored there.
constexpr std::string_view kOrderSuffix = ".input_order";
// And of one that gives each channel the scale of its whole tensor.
constexpr std::string_view kChannelScalesSuffix = ".channel_scales";

// Whether it is one of those two, which no file holds under that name.
constexpr bool is_derived(std::string_view tensor) {
  return tensor.ends_with(kOrderSuffix) || tensor.ends_with(kChannelScalesSuffix);
}

// Channels of a quantized matrix on their way to a back end, unpacked: a byte for each code.
struct QuantizedRows {
  WeightFormat format;
  int inputs = 0;
  std::byte* data = nullptr;

  size_t scale_count() const { return static_cast<size_t>(format.groups(inputs)) * format.scales_in_group(); }
  size_t row_bytes() const { return 2 * sizeof(float) * scale_count() + round_up(inputs, kQuantBlock); }
  // The same rows, from `row` on.
  QuantizedRows from(int row) const { return {format, inputs, data + row_bytes() * row}; }

  // Each scale is a value of format.scale_type.
  std::span<float> scales(int row) const { return {reinterpret_cast<float*>(from(row).data), scale_count()}; }
  std::span<float> zeros(int row) const {
    const std::span<float> before = scales(row);
    return {before.data() + before.size(), before.size()};
  }
  // Those past the last input must be format.middle().
  std::span<uint8_t> codes(int row) const {
    const std::span<float> before = zeros(row);
    return {reinterpret_cast<uint8_t*>(before.data() + before.size()),
            static_cast<size_t>(round_up(inputs, kQuantBlock))};
  }

  // Makes every weight of the first `rows` rows zero.
  void clear(int rows) const;
};

}  // namespace tenon
