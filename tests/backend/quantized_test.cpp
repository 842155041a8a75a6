// Quantized weights and caches: the kernels against the reference, and the reference against plain
// arithmetic.

#include <gtest/gtest.h>

#include "backend/cpu/quantized_panels.h"
#include "backend/reference/quantized.h"
#include "checkpoint/quantize.h"
#include "ranks/self_check.h"
#include "support/conformance.h"
#include "support/formats.h"

namespace tenon {
namespace {

using Code = WeightFormat::Code;
using testing::Dice;
using testing::Toy;

constexpr WeightFormat kOwnInt8{.code = Code::kInt8, .bounded = true};
constexpr WeightFormat kOwnInt4{.code = Code::kInt4};

class QuantizedConformance : public ::testing::TestWithParam<int> {};

TEST_P(QuantizedConformance, RandomModel) {
  Dice dice(1000 + GetParam());
  Toy toy = dice.toy();
  toy.layers = 1;
  toy.mlp.width += dice.between(0, 150);
  EngineOptions options{.kv_cache_dtype = dice.one_of({DType::kFp8, DType::kInt8, DType::kBF16})};
  if (GetParam() % 2 == 0) {
    options.quantization = dice.one_of({Quantization::kInt8, Quantization::kInt4, Quantization::kFp8});
  } else {
    toy.format = testing::random_format(dice);
  }
  const auto sequences = random_sequences(toy, {dice.between(130, 160), dice.between(1, 30), 3}, dice);
  check_against_reference(toy, sequences, options, dice);
}

INSTANTIATE_TEST_SUITE_P(Seeds, QuantizedConformance, ::testing::Range(0, 32));

// One panel times some rows.
class Product {
 public:
  // Every channel has these weights.
  Product(const WeightFormat& format, std::span<const float> weights)
      : inputs_(static_cast<int>(weights.size())),
        staged_(QuantizedRows{format, inputs_}.row_bytes() * kPanel / sizeof(float)),
        packed_(format.channel_bytes(inputs_) * kPanel),
        plain_(packed_.size()),
        panel_{packed_.data(), DType::kF32, kPanel, inputs_, format},
        rows_{plain_.data(), DType::kF32, kPanel, inputs_, format} {
    const QuantizedRows codes{format, inputs_, reinterpret_cast<std::byte*>(staged_.data())};
    for (int channel = 0; channel < kPanel; ++channel) quantize_channel(weights, codes.from(channel));
    cpu::pack_quantized_panels(panel_, {0, kPanel}, codes);
    reference::pack_codes(rows_, {0, kPanel}, codes);
  }

  std::vector<float> stored() const {
    std::vector<float> weights(inputs_);
    reference::unpack_codes(rows_, 0, weights.data());
    return weights;
  }

  float by_reference(std::span<const float> row) const {
    return reference::integer_dot(reference::quantize_inputs(row, nullptr), rows_, 0);
  }

  // The last channel's result for each row.
  std::vector<float> of_rows(const cpu::Kernels& kernels, std::vector<float> inputs) const {
    const int rows = static_cast<int>(inputs.size()) / inputs_;
    std::vector<numeric::InputBlock> blocks(static_cast<size_t>(rows) * ceil_div(inputs_, kQuantBlock));
    std::vector<float> out(static_cast<size_t>(rows) * kPanel);
    const LinearOperands operands{.in = {inputs.data(), static_cast<size_t>(inputs_), rows, inputs_},
                                  .weight = panel_,
                                  .out = {out.data(), kPanel, rows, kPanel},
                                  .blocks = blocks.data()};
    const int tiles = ceil_div(rows, cpu::kTileRows);
    kernels.quantize_inputs(operands, {0, rows});
    kernels.quantized_linear(operands, {{0, tiles}, tiles, 0, 1, 1});
    std::vector<float> results(rows);
    for (int row = 0; row < rows; ++row) results[row] = operands.out[row].back();
    return results;
  }

  float by(const cpu::Kernels& kernels, std::vector<float> row) const {
    return of_rows(kernels, std::move(row)).front();
  }

 private:
  int inputs_;
  std::vector<float> staged_;
  std::vector<std::byte> packed_;
  std::vector<std::byte> plain_;
  MatrixView panel_;
  MatrixView rows_;
};

// A block in which `count` values have about one size, and the rest are small or zero.
std::vector<float> spikes(int count, float size, Dice& dice) {
  std::vector<float> values(kQuantBlock, dice.one_of({0.0F, size / 100}));
  const float spread = dice.one_of({0.0F, 0.02F, 0.5F});
  const bool one_sign = dice.coin();
  for (int i = 0; i < count; ++i)
    values[i] = size * dice.real(1 - spread, 1) * (one_sign || dice.coin() ? 1.0F : -1.0F);
  if (dice.coin()) dice.shuffle(values);
  return values;
}

TEST(QuantizedProduct, SixteenBitSumsHoldWhenInputsLineUpWithWeights) {
  Dice dice(1);
  for (int round = 0; round < 1500; ++round) {
    const std::vector<float> weights = spikes(1 + round % kQuantBlock, dice.real(-3, 3), dice);
    std::vector<float> row = weights;
    const float factor = dice.one_of({1.0F, -1.0F, 1e-9F, 3e7F}) * dice.real(1, 2);
    for (float& x : row) x *= factor;
    const Product product(dice.one_of({kOwnInt8, kOwnInt8, kOwnInt4, WeightFormat{Code::kInt8}}), weights);
    const float expected = product.by_reference(row);
    ASSERT_GT(expected * factor, 0);
    for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
      ASSERT_EQ(product.by(*kernels, row), expected) << kernels->name << " in round " << round;
    }
  }
}

TEST(QuantizedProduct, RowsThatAreNotOrdinaryNumbers) {
  const Product product(kOwnInt8, std::vector(40, 1.0F));
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    for (const float tiny : {0.0F, 1e-20F, 1e-40F}) EXPECT_EQ(product.by(*kernels, std::vector(40, tiny)), 0);
    for (const float wrong : {NAN, INFINITY, -1e30F}) {
      std::vector row(40, 1.0F);
      row[35] = wrong;
      EXPECT_TRUE(std::isnan(product.by(*kernels, row)));
      EXPECT_TRUE(std::isnan(product.by_reference(row)));
    }
  }
}

std::vector<float> bell_curve(int count, Dice& dice) {
  std::vector<float> values(count);
  for (float& x : values) x = dice.real(-1, 1) + dice.real(-1, 1) + dice.real(-1, 1);
  return values;
}

// AVX2 unpacks 4-bit codes for a batch of tiles and a stretch of inputs at a time. These sizes pass both, and
// the groups straddle the stretches.
TEST(QuantizedProduct, ManyRowsOfManyInputs) {
  constexpr size_t kInputs = 1700;
  Dice dice(4);
  for (const WeightFormat& format : {kOwnInt4, WeightFormat{Code::kInt4, 160, DType::kF16, true},
                                     WeightFormat{Code::kInt4, 1728, DType::kF32, true}}) {
    const Product product(format, bell_curve(kInputs, dice));
    for (const size_t rows : {13, 18, 295}) {
      const std::vector<float> inputs = bell_curve(static_cast<int>(rows * kInputs), dice);
      std::vector<float> expected(rows);
      for (size_t row = 0; row < rows; ++row) {
        expected[row] = product.by_reference(std::span(inputs).subspan(row * kInputs, kInputs));
      }
      for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
        EXPECT_EQ(product.of_rows(*kernels, inputs), expected) << kernels->name << ", group " << format.group;
      }
    }
  }
}

double relative_error(std::span<const float> found, std::span<const float> exact) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(found[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(error / size);
}

// A grid of n steps over these values' range of 6 deviations is off by 6 / n / sqrt(12) of a deviation.
TEST(Quantizer, KeepsWeightsToTheirGrid) {
  Dice dice(2);
  const std::vector<float> weights = bell_curve(4001, dice);
  const auto error_of = [&](const WeightFormat& format) {
    return relative_error(Product(format, weights).stored(), weights);
  };
  EXPECT_LT(error_of(kOwnInt8), 0.007);
  EXPECT_LT(error_of({Code::kInt8, 128, DType::kF16, true}), 0.007);
  EXPECT_LT(error_of({Code::kInt4, 128, DType::kF32, true}), 0.11);
  EXPECT_LT(error_of({Code::kFp8, 4032, DType::kF32}), 0.03);

  // The largest weight of each block becomes -8, and the others round to nearest.
  std::vector<float> rounded = weights;
  for (size_t first = 0; first < rounded.size(); first += kQuantBlock) {
    const auto block =
        std::span(rounded).subspan(first, std::min<size_t>(kQuantBlock, rounded.size() - first));
    const float scale = std::ranges::max(block, {}, [](float x) { return std::abs(x); }) / -8;
    for (float& x : block) x = scale * std::min(7.0F, std::round(x / scale));
  }
  EXPECT_LT(error_of(kOwnInt4), relative_error(rounded, weights));
}

TEST(Quantizer, InputsLoseLessThanOnePercent) {
  Dice dice(3);
  for (const WeightFormat& format : {kOwnInt8, WeightFormat{Code::kInt4, 64, DType::kF16, true}}) {
    const Product product(format, bell_curve(200, dice));
    const std::vector<float> weights = product.stored();
    std::vector<float> found;
    std::vector<float> exact;
    for (int round = 0; round < 300; ++round) {
      const std::vector<float> row = bell_curve(200, dice);
      found.push_back(product.by_reference(row));
      exact.push_back(static_cast<float>(std::inner_product(row.begin(), row.end(), weights.begin(), 0.0)));
    }
    EXPECT_LT(relative_error(found, exact), 0.01);
  }
}

TEST(Fp8, EveryCodeFollowsTheFormatAndRoundsToNearestEven) {
  for (int code = 0; code < 0x7f; ++code) {
    const int exponent = code >> 3;
    const auto value =
        static_cast<float>(std::ldexp((code & 7) + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10));
    ASSERT_EQ(fp8_to_float(static_cast<uint8_t>(code)), value);
    ASSERT_EQ(fp8_to_float(static_cast<uint8_t>(code | 0x80)), -value);
    ASSERT_EQ(float_to_fp8(-value), code | 0x80);
    if (code == 0) continue;
    const float midway = (value + fp8_to_float(static_cast<uint8_t>(code - 1))) / 2;
    ASSERT_EQ(float_to_fp8(midway), code & ~1);
    ASSERT_EQ(float_to_fp8(std::nextafter(midway, 0.0F)), code - 1);
    ASSERT_EQ(float_to_fp8(std::nextafter(midway, INFINITY)), code);
  }
  EXPECT_EQ(fp8_to_float(float_to_fp8(1e9F)), kMostFp8);
}

TEST(SelfCheck, CatchesAWrongQuantizedKernel) {
  const cpu::Kernels& sound = *cpu::supported_kernels().front();
  cpu::Kernels faulty = sound;
  faulty.quantize_inputs = [](const LinearOperands& operands, Range rows) {
    cpu::supported_kernels().front()->quantize_inputs(operands, rows);
    operands.blocks_of(rows.begin)->codes[0] ^= 1;
  };
  for (const WeightFormat& format :
       {kOwnInt8, kOwnInt4, WeightFormat{Code::kInt4, 64, DType::kF16, true, true}}) {
    EXPECT_TRUE(matches_reference(sound, {.cache_type = DType::kInt8}, format));
    EXPECT_FALSE(matches_reference(faulty, {.cache_type = DType::kInt8}, format));
  }
}

}  // namespace
}  // namespace tenon
