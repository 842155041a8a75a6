#include "backend/reference/quantized.h"

namespace tenon::reference {
namespace {

class Channel {
 public:
  Channel(const MatrixView& matrix, int channel)
      : format_(matrix.format),
        scales_(matrix.data + format_.channel_bytes(matrix.inputs) * channel),
        zeros_(scales_ +
               size_of(format_.scale_type) * format_.scales_in_group() * format_.groups(matrix.inputs)),
        codes_(scales_ + format_.header_bytes() * format_.groups(matrix.inputs)) {}

  float scale(int input) const {
    return load_element(format_.scale_type, scales_, input * format_.scales_in_group() / format_.group);
  }
  float zero(int input) const {
    return format_.has_zeros ? load_element(DType::kBF16, zeros_, input / format_.group) : 0;
  }
  int code(int input) const {
    if (format_.bits() == 8) return std::to_integer<int>(codes_[input]);
    return std::to_integer<int>(codes_[input / 2]) >> (input % 2 * 4) & 15;
  }

  void store(const QuantizedRows& rows, int row) const {
    for (size_t group = 0; group < rows.scales(row).size(); ++group) {
      store_element(format_.scale_type, scales_, group, rows.scales(row)[group]);
      if (format_.has_zeros) store_element(DType::kBF16, zeros_, group, rows.zeros(row)[group]);
    }
    const std::span<const uint8_t> codes = rows.codes(row);
    for (size_t i = 0; i < codes.size(); ++i) {
      if (format_.bits() == 8) {
        codes_[i] = std::byte{codes[i]};
      } else if (i % 2 == 1) {
        codes_[i / 2] = static_cast<std::byte>(codes[i - 1] | codes[i] << 4);
      }
    }
  }

 private:
  WeightFormat format_;
  std::byte* scales_;
  std::byte* zeros_;
  std::byte* codes_;
};

numeric::InputBlock quantize_block(const std::array<float, kQuantBlock>& x) {
  float widest_pair = 0;
  std::array<float, 4> squares{};
  for (size_t i = 0; i < x.size(); ++i) {
    widest_pair = std::max(widest_pair, std::abs(x[i]) + std::abs(x[i ^ 1]));
    squares[i % 4] = std::fma(x[i], x[i], squares[i % 4]);
  }
  numeric::InputBlock block{.scale = numeric::input_scale(widest_pair, squares)};
  int sum = 0;
  for (size_t i = 0; i < x.size() && block.scale > 0; ++i) {
    const float code = std::fma(x[i], 1 / block.scale, numeric::kCodeRounder) - numeric::kCodeRounder;
    block.codes[i] = static_cast<int8_t>(code);
    sum += block.codes[i];
  }
  block.minus_sum = static_cast<float>(-sum) * block.scale;
  return block;
}

}  // namespace

void pack_codes(MatrixView matrix, Range channels, const QuantizedRows& rows) {
  for (int row = 0; row < channels.size(); ++row) Channel(matrix, channels.begin + row).store(rows, row);
}

void unpack_codes(MatrixView matrix, int channel, float* out) {
  const Channel stored(matrix, channel);
  for (int k = 0; k < matrix.inputs; ++k) {
    out[k] = stored.scale(k) * matrix.format.value_of(stored.code(k), stored.zero(k));
  }
}

std::vector<numeric::InputBlock> quantize_inputs(std::span<const float> row, const float* order) {
  std::vector<numeric::InputBlock> blocks;
  for (size_t first = 0; first < row.size(); first += kQuantBlock) {
    std::array<float, kQuantBlock> x{};
    for (size_t k = first; k < std::min(row.size(), first + kQuantBlock); ++k) {
      x[k - first] = row[order != nullptr ? static_cast<size_t>(order[k]) : k];
    }
    blocks.push_back(quantize_block(x));
  }
  return blocks;
}

float integer_dot(std::span<const numeric::InputBlock> inputs, MatrixView matrix, int channel) {
  const Channel stored(matrix, channel);
  const WeightFormat& format = matrix.format;
  const int run = kQuantBlock / format.scales_in_group();
  float sum = 0;
  for (int first = 0; const numeric::InputBlock& block : inputs) {
    for (int part = 0; part < kQuantBlock; part += run) {
      int exact = 0;
      for (int i = part; i < part + run; ++i) {
        const int code = stored.code(first + i);
        exact += block.codes[i] * (format.is_fp4() ? kDoubledFp4[code] : code - format.middle());
      }
      sum = std::fma(static_cast<float>(exact),
                     stored.scale(first + part) * (block.scale * (format.is_fp4() ? 0.5F : 1)), sum);
    }
    if (format.has_zeros) sum = std::fma(stored.scale(first) * stored.zero(first), block.minus_sum, sum);
    first += kQuantBlock;
  }
  return sum;
}

// The inputs stay floats. Each group is one chain, and the groups are chained by their scales.
float fp8_dot(std::span<const float> row, MatrixView matrix, int channel) {
  const Channel stored(matrix, channel);
  float sum = 0;
  for (int first = 0; first < matrix.inputs; first += matrix.format.group) {
    float group = 0;
    for (int k = first; k < std::min(matrix.inputs, first + matrix.format.group); ++k) {
      group = std::fma(row[k], fp8_to_float(static_cast<uint8_t>(stored.code(k))), group);
    }
    sum = std::fma(group, stored.scale(first), sum);
  }
  return sum;
}

}  // namespace tenon::reference
