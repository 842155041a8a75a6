#include "backend/cpu/quantized_panels.h"

#include <cstring>

#include "backend/cpu/panels.h"

namespace tenon::cpu {
namespace {

using Code = WeightFormat::Code;

// Where one channel lies in its panel.
class Places {
 public:
  Places(const MatrixView& matrix, int channel)
      : format_(matrix.format),
        lane_(channel % kPanel),
        panel_(matrix.data + matrix.panel_bytes() * (channel / kPanel)),
        header_bytes_(kPanel * format_.header_bytes()),
        block_bytes_(kPanel * format_.block_bytes()) {}

  std::byte* scales(int group) const {
    return panel_ + (header_bytes_ + block_bytes_ * (format_.group / kQuantBlock)) * group;
  }
  std::byte* zeros(int group) const { return scales(group) + kPanel * size_of(format_.scale_type); }
  // The channel's first code in the block that begins at input `first`.
  std::byte* codes(int group, int first) const {
    return panel_ + header_bytes_ * (group + 1) + block_bytes_ * (first / kQuantBlock) +
           lane_ * (format_.code == Code::kFp8 ? 1 : kQuad);
  }
  int slot(DType type) const { return slot_of(type, lane_); }

 private:
  WeightFormat format_;
  int lane_;
  std::byte* panel_;
  size_t header_bytes_;
  size_t block_bytes_;
};

void pack_block(Code code, const uint8_t* codes, std::byte* to) {
  if (code == Code::kFp8) {
    for (int k = 0; k < kQuantBlock; ++k) to[k * kPanel] = std::byte{codes[k]};
    return;
  }
  std::array<uint32_t, kQuadsInBlock> quads{};
  std::memcpy(quads.data(), codes, kQuantBlock);
  for (int i = 0; i < (code == Code::kInt8 ? kQuadsInBlock : kQuadsInBlock / 2); ++i) {
    const uint32_t word = code == Code::kInt8 ? quads[i] : quads[2 * i] | quads[2 * i + 1] << 4;
    std::memcpy(to + kQuadBytes * i, &word, kQuad);
  }
}

int code_in_block(Code code, const std::byte* from, int k) {
  if (code == Code::kFp8) return std::to_integer<int>(from[k * kPanel]);
  const int quad = k / kQuad;
  if (code == Code::kInt8) return std::to_integer<int>(from[kQuadBytes * quad + k % kQuad]);
  return std::to_integer<int>(from[kQuadBytes * (quad / 2) + k % kQuad]) >> (quad % 2 * 4) & 15;
}

}  // namespace

void pack_quantized_panels(MatrixView matrix, Range channels, const QuantizedRows& rows) {
  const WeightFormat& format = matrix.format;
  for (int row = 0; row < channels.size(); ++row) {
    const Places places(matrix, channels.begin + row);
    const std::span<const float> scales = rows.scales(row);
    const std::span<const float> zeros = rows.zeros(row);
    const uint8_t* codes = rows.codes(row).data();
    for (int group = 0, first = 0; first < matrix.inputs; ++group) {
      store_element(format.scale_type, places.scales(group), places.slot(format.scale_type), scales[group]);
      if (format.has_zeros) {
        store_element(DType::kBF16, places.zeros(group), places.slot(DType::kBF16), zeros[group]);
      }
      for (const int end = std::min(matrix.inputs, first + format.group); first < end; first += kQuantBlock) {
        pack_block(format.code, codes + first, places.codes(group, first));
      }
    }
  }
}

void unpack_quantized_channel(MatrixView matrix, int channel, float* out) {
  const WeightFormat& format = matrix.format;
  const Places places(matrix, channel);
  for (int first = 0; first < matrix.inputs; first += kQuantBlock) {
    const int group = first / format.group;
    const float scale = load_element(format.scale_type, places.scales(group), places.slot(format.scale_type));
    auto origin = static_cast<float>(format.middle());
    if (format.has_zeros)
      origin += load_element(DType::kBF16, places.zeros(group), places.slot(DType::kBF16));
    const std::byte* codes = places.codes(group, first);
    for (int k = 0; k < std::min(kQuantBlock, matrix.inputs - first); ++k) {
      const int code = code_in_block(format.code, codes, k);
      out[first + k] = scale * (format.is_integer() ? static_cast<float>(code) - origin
                                                    : fp8_to_float(static_cast<uint8_t>(code)));
    }
  }
}

}  // namespace tenon::cpu
