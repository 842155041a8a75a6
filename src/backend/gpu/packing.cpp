#include "backend/gpu/packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace tenon::gpu {
namespace {

template <Code kCode>
void pack_words(std::span<const uint8_t> codes, int channel, std::byte* panel) {
  constexpr Codes kCodes{kCode};
  constexpr int kRun = kCodes.run();
  for (int first = 0; first < std::ssize(codes); first += kRun) {
    std::array<uint32_t, Codes::kQuarters> words{};
#pragma GCC unroll 32
    for (int i = 0; i < kRun; ++i)
      words[kCodes.word_of(0, i)] |= uint32_t{codes[first + i]} << kCodes.shift_of(i);
    // A panel's runs follow one another, across its blocks.
    std::memcpy(panel + sizeof(uint32_t) * kCodes.word_of(channel, first), words.data(), sizeof words);
  }
}

std::array<Half, Codes::kMostPlanes> header_of(const QuantizedRows& rows, int group) {
  if (rows.format.code == Code::kNvFp4) {
    const auto scale = [&](int half) { return float_to_fp8(rows.scales(0)[2 * group + half]); };
    return {static_cast<Half>(scale(0) | scale(1) << 8)};
  }
  const auto scale = std::bit_cast<uint32_t>(rows.scales(0)[group]);
  return {static_cast<Half>(scale >> 16), static_cast<Half>(scale),
          rows.format.has_zeros ? float_to_bf16(rows.zeros(0)[group]) : Half{0}};
}

void pack_headers(const QuantizedRows& rows, const Matrix& shape, int channel, std::byte* panel) {
  for (int group = 0; group < rows.format.groups(rows.inputs); ++group) {
    const std::array planes = header_of(rows, group);
    for (int plane = 0; plane < shape.codes.planes; ++plane) {
      std::memcpy(panel + sizeof(Half) * (shape.header_offset(group) + plane * kTile + channel),
                  &planes[plane], sizeof(Half));
    }
  }
}

}  // namespace

void pack_halves(const std::byte* rows, const Matrix& shape, std::byte* packed) {
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (int input = 0; input < shape.inputs; input += kDepth) {
      const size_t bytes = sizeof(Half) * std::min(kDepth, shape.inputs - input);
      std::byte* line = packed + sizeof(Half) * shape.offset(channel, input);
      std::memcpy(line, rows, bytes);
      std::memset(line + bytes, 0, sizeof(Half) * kDepth - bytes);
      rows += bytes;
    }
  }
}

void pack_codes(const QuantizedRows& rows, const Matrix& shape, std::byte* packed) {
  std::memset(packed, 0, sizeof(Half) * shape.panel_offset(shape.channels / kTile));
  const auto pack = shape.codes.bits() == 4 ? pack_words<Code::kInt4> : pack_words<Code::kInt8>;
  for (int channel = 0; channel < shape.channels; ++channel) {
    std::byte* panel = packed + sizeof(Half) * shape.panel_offset(channel / kTile);
    pack(rows.codes(channel), channel % kTile, panel);
    pack_headers(rows.from(channel), shape, channel % kTile, panel);
  }
}

bool decodes_in_halves(const QuantizedRows& rows, int channels, HalfType type) {
  const auto holds = [type](float x) {
    return x == (type == HalfType::kF16 ? f16_to_float(float_to_f16(x)) : bf16_to_float(float_to_bf16(x)));
  };
  // The kernel puts a code in the last places of 128, or in float16 of 1024, which holds any such sum.
  const auto holds_origin = [&](float zero) { return holds(128 + 8 + zero); };
  // It reads a 4-bit float as one of the type's smallest numbers, and makes up for that in the scale.
  const float gain = rows.format.code != Code::kMxFp4 ? 1 : type == HalfType::kF16 ? 0x1p14F : 0x1p126F;
  const auto holds_scale = [&](float scale) { return std::isfinite(scale * gain) && holds(scale * gain); };
  if (rows.format.code != Code::kInt4 && rows.format.code != Code::kMxFp4) return false;
  for (int channel = 0; channel < channels; ++channel) {
    if (!std::ranges::all_of(rows.scales(channel), holds_scale)) return false;
    if (rows.format.has_zeros && !std::ranges::all_of(rows.zeros(channel), holds_origin)) return false;
  }
  return true;
}

}  // namespace tenon::gpu
