#include "backend/cpu/quantized_panels.h"

#include <cstring>

#include <vector>
#include "backend/cpu/panels.h"
#include "base/in_runs.h"
#include "base/transpose.h"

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

// Each odd quad goes into the high nibbles of the one before.
void join_nibbles(std::span<const uint8_t> codes, std::byte* to) {
  in_runs(codes.size() / (2 * kQuad), [from = codes.data(), to](size_t i) {
    uint64_t quads = 0;
    std::memcpy(&quads, from + sizeof quads * i, sizeof quads);
    const auto word = static_cast<uint32_t>(quads | quads >> 28);
    std::memcpy(to + sizeof word * i, &word, sizeof word);
  });
}

// `codes` has a row for each channel, in which 4-bit codes are joined.
void pack_codes(const MatrixView& matrix, const Places& places, Strided<const std::byte> codes) {
  const WeightFormat& format = matrix.format;

  const auto blocks = static_cast<size_t>(ceil_div(matrix.inputs, kQuantBlock));
  const size_t group_blocks = format.group / kQuantBlock;
  for (size_t block = 0, group = 0; block < blocks; block += group_blocks, ++group) {
    const size_t bytes = format.block_bytes() * std::min(group_blocks, blocks - block);
    const Strided<const std::byte> from{codes.at(0, format.block_bytes() * block), codes.stride};
    std::byte* to = places.codes(static_cast<int>(group), static_cast<int>(block) * kQuantBlock);
    if (format.code == Code::kFp8) {
      transpose<uint8_t>(from, kPanel, bytes, {to, kPanel});
    } else {
      transpose<uint32_t>(from, kPanel, bytes / kQuad, {to, kQuadBytes});
    }
  }
}

// A panel's scales or zeros. `values` has a row of floats for each channel, and `to` a row for each group.
void pack_headers(Strided<const std::byte> values, size_t groups, size_t parts, DType type,
                  Strided<std::byte> to) {
  const size_t size = size_of(type);
  const size_t stride = size * groups * parts;
  std::vector<std::byte> narrowed(stride * kPanel);
  for (int channel = 0; channel < kPanel; ++channel) {
    convert_elements(DType::kF32, values.at(channel, 0), type, &narrowed[stride * slot_of(type, channel)],
                     groups * parts);
  }
  if (parts == 1) return transposer(size)({narrowed.data(), stride}, kPanel, groups, to);
  for (size_t group = 0; group < groups; ++group) {
    transposer(size)({&narrowed[size * parts * group], stride}, kPanel, parts,
                     {to.at(group, 0), size * kPanel});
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
  const size_t groups = format.groups(matrix.inputs);
  // One cache line more keeps the rows out of one set of the processor's cache.
  const size_t stride = rows.codes(0).size() / 2 + 64;
  std::vector<std::byte> nibbles(format.bits() == 4 ? stride * kPanel : 0);
  const auto from = [&](auto values) {
    return Strided<const std::byte>{std::as_bytes(values).data(), rows.row_bytes()};
  };
  for (int first = 0; first < channels.size(); first += kPanel) {
    const Places places(matrix, channels.begin + first);
    const size_t group_bytes = places.scales(1) - places.scales(0);
    pack_headers(from(rows.scales(first)), groups, format.scales_in_group(), format.scale_type,
                 {places.scales(0), group_bytes});
    if (format.has_zeros)
      pack_headers(from(rows.zeros(first)), groups, 1, DType::kBF16, {places.zeros(0), group_bytes});
    if (nibbles.empty()) {
      pack_codes(matrix, places, from(rows.codes(first)));
      continue;
    }
    for (int row = 0; row < kPanel; ++row) join_nibbles(rows.codes(first + row), &nibbles[stride * row]);
    pack_codes(matrix, places, {nibbles.data(), stride});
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
