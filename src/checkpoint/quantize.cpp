#include "checkpoint/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace tenon {
namespace {

using Code = WeightFormat::Code;

// The vectors that every processor has, so that the sums have one order everywhere. Weight i is in lane i
// mod 4.
using Quad = float __attribute__((vector_size(16)));
using Block = std::array<Quad, kQuantBlock / 4>;

// Below this, the squares of a group's weights would underflow. It is stored as zeros.
constexpr float kLeastWeight = 1e-12F;

// What a 4-bit group's largest weight may become. Beyond -8 it is clipped, for a finer grid for the others.
constexpr std::array kExtremeCodes{-8.0F, -7.0F, -7.25F, -7.5F, -7.75F, -8.25F, -8.5F, -8.75F};

// Adding it and taking it away rounds to a whole number.
constexpr float kRounder = 0x1.8p23F;

Quad all(float value) { return Quad{value, value, value, value}; }
Quad lesser(Quad x, Quad y) { return x < y ? x : y; }
Quad greater(Quad x, Quad y) { return x > y ? x : y; }

Quad nearest(Quad x, Quad least, Quad most) {
  return (lesser(greater(x, least), most) + kRounder) - kRounder;
}

// Zeros fill it.
Block block_at(std::span<const float> weights, size_t first) {
  Block block;
  if (first + kQuantBlock <= weights.size()) {
    std::memcpy(block.data(), &weights[first], sizeof block);
  } else {
    block = {};
    std::memcpy(block.data(), &weights[first], weights.subspan(first).size_bytes());
  }
  return block;
}

// Always includes zero.
struct Extent {
  float least = 0;
  float most = 0;

  float extreme() const { return -least > most ? least : most; }
};

Extent extent_of(std::span<const float> group) {
  Quad least{};
  Quad most{};
  for (size_t first = 0; first < group.size(); first += kQuantBlock) {
#pragma GCC unroll 8
    for (const Quad x : block_at(group, first)) {
      least = lesser(x, least);
      most = greater(x, most);
    }
  }
  return {std::min({least[0], least[1], least[2], least[3]}), std::max({most[0], most[1], most[2], most[3]})};
}

float bounded_scale(const Block& block, float magnitude) {
  Quad squares{};
  for (const Quad x : block) squares += x * x;
  const float norm = std::sqrt(std::max(squares[0] + squares[1], squares[2] + squares[3]));
  // Storing the scale in bfloat16 may lower it by one part in 256.
  return std::max(magnitude / 127, norm / (kMostWeightNorm - kNormFromRounding)) * (1 + 0x1p-8F);
}

// For each of kExtremeCodes, the scale that fits its grid best, and how well.
struct Fits {
  std::array<float, kExtremeCodes.size()> scales;
  std::array<float, kExtremeCodes.size()> fits;
};

// Each lane tries one grid, so the bits do not depend on the number of lanes.
template <typename Lanes>
[[gnu::always_inline]] inline Fits fit_grids(const Block& block, const Block& importance, float middle) {
  Fits result{};
  const Lanes least = Lanes{} - middle;
  const Lanes most = Lanes{} + (middle - 1);
  for (size_t first = 0; first < kExtremeCodes.size(); first += sizeof(Lanes) / sizeof(float)) {
    Lanes stretch;
    std::memcpy(&stretch, &kExtremeCodes[first], sizeof stretch);
    std::array<Lanes, 4> products{};
    std::array<Lanes, 4> squares{};
#pragma GCC unroll 32
    for (int i = 0; i < kQuantBlock; ++i) {
      const float weight = block[i / 4][i % 4];
      Lanes codes = weight * stretch;
      codes = codes > least ? codes : least;
      codes = ((codes < most ? codes : most) + kRounder) - kRounder;
      const Lanes weighted = importance[i / 4][i % 4] * codes;
      products[i % 4] += weighted * weight;
      squares[i % 4] += weighted * codes;
    }
    const Lanes product = (products[0] + products[1]) + (products[2] + products[3]);
    const Lanes scales = product / ((squares[0] + squares[1]) + (squares[2] + squares[3]));
    const Lanes fits = scales * product;
    std::memcpy(&result.scales[first], &scales, sizeof scales);
    std::memcpy(&result.fits[first], &fits, sizeof fits);
  }
  return result;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] Fits fit_grids_widely(const Block& block, const Block& importance, float middle) {
  using Octet = float __attribute__((vector_size(32)));
  return fit_grids<Octet>(block, importance, middle);
}
#endif

Fits fit_all_grids(const Block& block, const Block& importance, float middle) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return fit_grids_widely(block, importance, middle);
#endif
  return fit_grids<Quad>(block, importance, middle);
}

// Tries a few grids, and takes the one with the least error. Large weights count for more, since clipping
// them hurts a model more than its share of the squared error.
float fitted_scale(Block block, float extreme, float middle) {
  Block importance;
#pragma GCC unroll 8
  for (size_t i = 0; i < block.size(); ++i) {
    block[i] /= extreme;
    importance[i] = greater(block[i], -block[i]) + 0.25F;
  }
  const auto [scales, fits] = fit_all_grids(block, importance, middle);
  // Without branches, which would be mispredicted.
  size_t best = 0;
  float best_fit = fits[0];
#pragma GCC unroll 8
  for (size_t i = 1; i < fits.size(); ++i) {
    best += (i - best) * static_cast<size_t>(fits[i] > best_fit);
    best_fit = std::max(best_fit, fits[i]);
  }
  return (best_fit > 0 ? scales[best] : 1 / kExtremeCodes[0]) * extreme;
}

float scale_for(const WeightFormat& format, std::span<const float> group, Extent extent) {
  const float magnitude = std::abs(extent.extreme());
  const auto middle = static_cast<float>(format.middle());
  if (magnitude < kLeastWeight) return 0;
  if (format.code == Code::kFp8) return magnitude / kMostFp8;
  if (format.has_zeros) return (extent.most - extent.least) / (2 * middle - 1);
  if (format.bounded) return bounded_scale(block_at(group, 0), magnitude);
  if (format.code == Code::kInt4 && format.group == kQuantBlock) {
    return fitted_scale(block_at(group, 0), extent.extreme(), middle);
  }
  return magnitude / (middle - 1);
}

void round_block(const WeightFormat& format, Block block, float inverse, float origin, uint8_t* codes) {
  const Quad most = all(static_cast<float>(2 * format.middle() - 1));
#pragma GCC unroll 8
  for (Quad& x : block) x = format.is_integer() ? nearest(x * inverse + origin, all(0), most) : x * inverse;
  const auto values = std::bit_cast<std::array<float, kQuantBlock>>(block);
  if (format.is_integer()) {
    for (int i = 0; i < kQuantBlock; ++i) codes[i] = static_cast<uint8_t>(values[i]);
  } else {
    for (int i = 0; i < kQuantBlock; ++i) codes[i] = float_to_fp8(values[i]);
  }
}

// Only made-up weights come this way, since --quantization does not make 4-bit floats.
void quantize_to_fp4(std::span<const float> weights, const QuantizedRows& out) {
  const size_t run = kQuantBlock / out.format.scales_in_group();
  out.clear(1);
  for (size_t first = 0; first < weights.size(); first += run) {
    const auto group = weights.subspan(first, std::min(run, weights.size() - first));
    const float wanted = std::abs(extent_of(group).extreme()) / 6;
    const float scale = out.format.code == Code::kMxFp4 ? std::exp2(std::ceil(std::log2(wanted)))
                                                        : rounded_to(DType::kFp8, wanted);
    out.scales(0)[first / run] = scale;
    for (size_t i = 0; i < group.size() && scale > 0; ++i) {
      const float doubled = 2 * std::abs(group[i]) / scale;
      uint8_t code = 0;
      for (int step = 0; step < 7; ++step) {
        if (2 * doubled > static_cast<float>(kDoubledFp4[step] + kDoubledFp4[step + 1])) ++code;
      }
      out.codes(0)[first + i] = group[i] < 0 ? code | 8 : code;
    }
  }
}

}  // namespace

void quantize_channel(std::span<const float> weights, const QuantizedRows& out) {
  const WeightFormat format = out.format;
  if (format.is_fp4()) return quantize_to_fp4(weights, out);
  const auto middle = static_cast<float>(format.middle());
  const std::span<float> scales = out.scales(0);
  const std::span<float> zeros = out.zeros(0);
  const std::span<uint8_t> codes = out.codes(0);
  const auto group_at = [&](size_t index) {
    const size_t start = index * format.group;
    return weights.subspan(start, std::min<size_t>(format.group, weights.size() - start));
  };
  // In short loops, so that the processor overlaps groups. Until its turn, each result's place holds an
  // extent.
  for (size_t index = 0; index < scales.size(); ++index) {
    const Extent extent = extent_of(group_at(index));
    zeros[index] = extent.least;
    scales[index] = extent.most;
  }
  for (size_t index = 0; index < scales.size(); ++index) {
    scales[index] = scale_for(format, group_at(index), {zeros[index], scales[index]});
  }
  for (size_t index = 0, start = 0; index < scales.size(); ++index, start += format.group) {
    const auto group = group_at(index);
    scales[index] = rounded_to(format.scale_type, scales[index]);
    const float inverse = scales[index] != 0 ? 1 / scales[index] : 0;
    const float origin =
        format.has_zeros ? nearest(all(-zeros[index] * inverse), all(0), all(2 * middle - 1))[0] : middle;
    zeros[index] = origin - middle;
    for (size_t first = 0; first < group.size(); first += kQuantBlock) {
      round_block(format, block_at(group, first), inverse, origin, &codes[start + first]);
    }
  }
  std::ranges::fill(codes.subspan(weights.size()), static_cast<uint8_t>(format.middle()));
}

}  // namespace tenon
