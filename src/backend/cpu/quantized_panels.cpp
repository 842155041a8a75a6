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
  // Which of a group's elements is the channel's scale for the part `part` of it.
  int scale_slot(int part) const { return part * kPanel + slot(format_.scale_type); }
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
      for (int part = 0; part < format.scales_in_group(); ++part) {
        store_element(format.scale_type, places.scales(group), places.scale_slot(part),
                      scales[group * format.scales_in_group() + part]);
      }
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
    const float zero =
        format.has_zeros ? load_element(DType::kBF16, places.zeros(group), places.slot(DType::kBF16)) : 0;
    const std::byte* codes = places.codes(group, first);
    const int run = kQuantBlock / format.scales_in_group();
    for (int part = 0; part < format.scales_in_group(); ++part) {
      const float scale = load_element(format.scale_type, places.scales(group), places.scale_slot(part));
      for (int k = part * run; k < std::min((part + 1) * run, matrix.inputs - first); ++k) {
        out[first + k] = scale * format.value_of(code_in_block(format.code, codes, k), zero);
      }
    }
  }
}

}  // namespace tenon::cpu
