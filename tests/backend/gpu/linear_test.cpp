// A product is within the bounds of its arithmetic, and an output's bits do not depend on the kernel or the
// tile that has it.

#include <fmt/core.h>

#include "backend/activations.h"
#include "backend/gpu/packing.h"
#include "codes.h"
#include "graph/weights.h"
#include "support/formats.h"

namespace tenon::gpu::test {
namespace {

struct Epilogue {
  Activation activation = Activation::kIdentity;
  bool gated = false;
  bool bias = false;
  bool residual = false;
  bool logits = false;
  bool scaled = false;  // by channel, and as a whole
};

constexpr float kLimit = 0.7F;  // of kGegelu
constexpr float kScale = 0.6F;

Epilogue random_epilogue(Dice& dice) {
  const auto activation = static_cast<Activation>(dice.between(0, static_cast<int>(Activation::kGegelu)));
  return {activation,
          activation == Activation::kGegelu || dice.coin(),
          dice.coin(),
          dice.coin(),
          dice.between(0, 3) == 0,
          dice.coin()};
}

// Those of a decoder's layers, for which Hopper has kernels of their own.
Epilogue decoders_epilogue(int index, Dice& dice) {
  const bool gated = index % 3 == 2;
  return {gated ? Activation::kSilu : Activation::kIdentity,
          gated,
          dice.coin(),
          index % 3 == 1,
          false,
          index % 2 == 0};
}

// Of the sum of the terms' magnitudes. Hopper's tensor cores keep about 14 bits of a sum of FP8 products.
constexpr double kFp8SumLoss = 0x1p-10;

// A row's values once they are rounded to FP8.
std::vector<double> in_fp8(const std::vector<double>& row) {
  float largest = 0x1p-100F;
  for (const double x : row) largest = std::max(largest, std::abs(static_cast<float>(x)));
  const float scale = largest / kMostFp8;
  std::vector<double> rounded;
  for (const double x : row) {
    std::byte code{};
    store_element(DType::kFp8, &code, 0, static_cast<float>(x) * (1 / scale));
    rounded.push_back(double{load_element(DType::kFp8, &code, 0)} * scale);
  }
  return rounded;
}

// No activation is steeper than 1.13, and the reference's are within 4e-7 of their definitions.
Bounded activated(Activation activation, Bounded x) {
  if (activation == Activation::kIdentity) return x;
  return {numeric::activate(activation, static_cast<float>(x.value)),
          1.13 * x.rounded_to(DType::kF32).error + 2 * 4e-7 * std::max(1.0, x.magnitude())};
}

class Product {
 public:
  Product(Card& card, int rows, int channels, int inputs, Epilogue epilogue, Dice& dice)
      : card_(card),
        epilogue_(epilogue),
        in_(Sheet::random(card, rows, inputs, dice, 2)),
        weights_(Sheet::random(card, channels, inputs, dice, 2 / std::sqrt(static_cast<float>(inputs)))),
        bias_(Sheet::random_floats(card, 1, channels, dice)),
        channel_scales_(Sheet::random_floats(card, 1, channels, dice)),
        residual_(Sheet::random(card, rows, channels / spread(), dice)) {}

  // Then every sum is exact in any order, and one term too few or too many shows however long it is.
  void use_small_integers(Dice& dice) {
    exact_ = true;
    for (Sheet* sheet : {&in_, &weights_}) {
      for (int i = 0; i < sheet->rows() * sheet->width(); ++i) {
        sheet->set(i / sheet->width(), i % sheet->width(), static_cast<float>(dice.between(-3, 3)));
      }
    }
  }

  // The whole is still computed from 16-bit weights, and the parts from the codes.
  void quantize(const WeightFormat& format) { codes_ = put_codes(card_, weights_, format); }

  // Rows of very different sizes, and one of zeros, each of which needs its own scale.
  void use_fp8_inputs(const WeightFormat& format, Dice& dice) {
    fp8_inputs_ = true;
    weights_ = Sheet::random_floats(card_, weights_.rows(), in_.width(), dice, 0.1F);
    quantize(format);
    for (int row = 0; row < in_.rows(); ++row) {
      const float reach = row == 2 ? 0 : dice.one_of({0.001F, 1.0F, 30.0F});
      for (int i = 0; i < in_.width(); ++i) in_.set(row, i, dice.real(-reach, reach));
    }
  }

  // With FP8 inputs, wgmma has bits of its own, and so only its kernels or only the others are listed.
  std::vector<Variant> variants(bool fp8_on_wgmma = false) const {
    Linear linear = operands_;
    float unused = 0;
    if (fp8_inputs_) linear.fp8.scales = &unused;
    if (epilogue_.logits) linear.logits.data = &unused;
    std::vector<Variant> found;
    for (const Variant& variant : runtime().variants(0, linear)) {
      if (!fp8_inputs_ || variant.wgmma == fp8_on_wgmma) found.push_back(variant);
    }
    return found;
  }

  int rows() const { return in_.rows(); }
  int channels() const { return weights_.rows(); }

  void check_whole(int variant = kUsualVariant) {
    operands_ = {.type = card_.type(),
                 .in = in_.halves(),
                 .weight = fp8_inputs_ ? *codes_ : put_matrix(card_, weights_),
                 .gated = epilogue_.gated,
                 .bias = epilogue_.bias ? bias_.floats().data : nullptr,
                 .activation = epilogue_.activation,
                 .limit = kLimit,
                 .residual = epilogue_.residual ? residual_.halves() : Rows{},
                 .timed_out = card_.timed_out(),
                 .scale = epilogue_.scaled ? kScale : 1,
                 .channel_scales = epilogue_.scaled ? channel_scales_.floats().data : nullptr};
    whole_ = run({0, in_.rows()}, {0, weights_.rows()}, variant);
    if (codes_ && !fp8_inputs_) {
      operands_.weight = *codes_;
      if (std::exchange(operands_.weight.decodes_in_halves, false)) check_part({0, 1}, {0, weights_.rows()});
      operands_.weight = *codes_;
      check_part({0, in_.rows()}, {0, weights_.rows()});
      return;
    }
    std::vector<std::vector<double>> weights(weights_.rows());
    for (int channel = 0; channel < weights_.rows(); ++channel)
      weights[channel] = weights_.values(channel, {0, in_.width()});
    for (int row = 0; row < in_.rows(); ++row) {
      std::vector<double> in = in_.values(row, {0, in_.width()});
      if (fp8_inputs_) in = in_fp8(in);
      const double loss = fp8_inputs_ ? kFp8SumLoss
                          : exact_    ? 0
                                      : (in_.width() + kSumSegments) * kAdditionLoss;
      const auto sum = [&](int channel) {
        const auto [value, magnitude] = dot(in, weights[channel]);
        Bounded product{value, loss * magnitude};
        if (epilogue_.scaled) product = product * Bounded{channel_scales_.at(0, channel)};
        return epilogue_.bias ? product + Bounded{bias_.at(0, channel)} : product;
      };
      for (int column = 0; column < whole_->width(); ++column) {
        const int gate = column / kGateGroup * kPanel + column % kGateGroup;
        Bounded y = epilogue_.gated ? gated(sum(gate), sum(gate + kGateGroup))
                                    : activated(epilogue_.activation, sum(column));
        if (epilogue_.scaled && !epilogue_.gated) y = y * Bounded{kScale};
        if (epilogue_.residual) y = y + Bounded{residual_.at(row, column)};
        ASSERT_TRUE(whole_->holds(row, column, y)) << "with " << in_.width() << " inputs";
      }
    }
  }

  // As a smaller step would compute it, or one rank of several.
  void check_part(Range rows, Range channels, int variant = kUsualVariant) const {
    const Sheet part = run(rows, channels, variant);
    const Range columns{0, part.width()};
    for (int row = 0; row < rows.size(); ++row) {
      ASSERT_EQ(part.bits(row, columns), whole_->bits(rows.begin + row, columns + channels.begin / spread()))
          << fmt::format("row {} of {} x {}, with {} inputs", row, rows.size(), channels.size(), in_.width());
    }
  }

 private:
  int spread() const { return epilogue_.gated ? 2 : 1; }

  Bounded gated(Bounded gate, Bounded up) const {
    if (epilogue_.activation == Activation::kGegelu) {
      gate.value = std::min<double>(gate.value, kLimit);
      up = Bounded{std::clamp<double>(up.value, -kLimit, kLimit), up.error} + Bounded{1};
    }
    return activated(epilogue_.activation, gate) * up;
  }

  Sheet run(Range rows, Range channels, int variant) const {
    Sheet out(card_, epilogue_.logits ? DType::kF32 : card_.dtype(), rows.size(), channels.size() / spread());
    Linear linear = operands_;
    linear.in.data = linear.in.row(rows.begin);
    linear.rows = rows.size();
    linear.weight.data += linear.weight.panel_offset(channels.begin / kTile);
    linear.weight.channels = round_up(channels.size(), kPanel);
    if (epilogue_.scaled) linear.channel_scales += channels.begin;
    if (epilogue_.bias) linear.bias += channels.begin;
    if (epilogue_.residual)
      linear.residual.data = linear.residual.row(rows.begin) + channels.begin / spread();
    if (epilogue_.logits) {
      linear.logits = out.floats();
    } else {
      linear.out = out.halves();
    }
    linear.variant = variant;
    if (fp8_inputs_) {
      linear.fp8 = {Sheet(card_, card_.dtype(), rows.size(), Fp8Rows::halves(in_.width())).halves(),
                    Sheet(card_, DType::kF32, 1, rows.size()).floats().data};
      linear.fills_fp8 = true;
    }
    // The kernel before makes the inputs and the residual, so a product that does not wait for it reads
    // poison.
    const int width = round_up(in_.width(), kTile);
    const Copy copy{.sources = {{linear.in, in_.width()}, {linear.residual, out.width(), width}},
                    .source_count = epilogue_.residual ? 2 : 1,
                    .rows = rows.size(),
                    .to = Sheet(card_, card_.dtype(), rows.size(), width + out.width()).halves()};
    linear.in = copy.to;
    if (epilogue_.residual) linear.residual = {copy.to.data + width, copy.to.stride};
    card_.run(copy, linear);
    out.fetch();
    return out;
  }

  Card& card_;
  Epilogue epilogue_;
  bool exact_ = false;
  bool fp8_inputs_ = false;
  Sheet in_;
  Sheet weights_;
  Sheet bias_;
  Sheet channel_scales_;
  Sheet residual_;
  std::optional<Matrix> codes_;
  Linear operands_;
  std::optional<Sheet> whole_;
};

// Each takes a ragged part of up to a tile and a half, and then a lone row.
void check_variants(const Product& product, std::span<const Variant> variants, Dice& dice) {
  const auto some_rows = [&](int count) {
    count = std::min(count, product.rows());
    return Range{0, count} + dice.between(0, product.rows() - count);
  };
  const int panels = ceil_div(product.channels(), kPanel);
  for (const Variant& variant : variants) {
    SCOPED_TRACE(variant.name);
    const Range channels{kPanel * dice.between(0, panels / 2), product.channels()};
    const int rows = dice.between(variant.least_rows, std::max(40, 3 * variant.least_rows));
    ASSERT_NO_FATAL_FAILURE(product.check_part(some_rows(rows), channels, variant.id));
    ASSERT_NO_FATAL_FAILURE(
        product.check_part(some_rows(1), channels & Range{0, channels.begin + 48}, variant.id));
  }
}

Product ragged_product(Card& card, int inputs, Epilogue epilogue, Dice& dice) {
  const int channels = epilogue.gated ? kPanel * dice.between(9, 18) : dice.between(129, 290);
  return {card, dice.between(129, 200), channels, inputs, epilogue, dice};
}

void check_every_variant(Product& product, Dice& dice) {
  ASSERT_NO_FATAL_FAILURE(product.check_whole());
  EXPECT_EQ(product.variants().back().wgmma, runtime().facts(0).capability == 90);
  check_variants(product, product.variants(), dice);
}

TEST(LinearKernel, EveryVariantGivesTheSameBits) {
  for_random_cases(4, [](Card& card, Dice& dice) {
    // In fp32, which shows a difference in the last bit of a sum.
    const int inputs = dice.one_of({65, 257, 330, 520}) * dice.between(1, std::min(effort(), 8));
    Product product = ragged_product(card, inputs, {.logits = true}, dice);
    check_every_variant(product, dice);
  });
}

TEST(LinearKernel, EveryVariantHasTheEpilogues) {
  int next = 0;
  for_random_cases(10, [&](Card& card, Dice& dice) {
    const Epilogue epilogue = next++ % 10 < 6 ? decoders_epilogue(next, dice) : random_epilogue(dice);
    Product product = ragged_product(card, dice.between(1, 140), epilogue, dice);
    check_every_variant(product, dice);
  });
}

TEST(LinearKernel, CodesGiveTheBitsOfTheirValuesInEveryVariant) {
  // Some have scales that the model's type holds, and are decoded in pairs.
  const std::array formats{WeightFormat{Code::kInt4},
                           WeightFormat{Code::kInt4, 128, DType::kF16, true},
                           WeightFormat{Code::kInt4, 64, DType::kBF16, true},
                           WeightFormat{Code::kInt4, 256, DType::kF32},
                           WeightFormat{Code::kInt8},
                           WeightFormat{Code::kInt8, 352, DType::kF16, true},
                           WeightFormat{Code::kFp8, 64, DType::kF32},
                           kMxFp4Format,
                           kNvFp4Format};
  int next = 0;
  for_random_cases(formats.size(), [&](Card& card, Dice& dice) {
    const Epilogue epilogue =
        next % 3 == 2 ? Epilogue{.logits = true} : decoders_epilogue(dice.between(0, 2), dice);
    Product product = ragged_product(card, dice.one_of({65, 200, 330}), epilogue, dice);
    product.quantize(formats[next++ % formats.size()]);
    check_every_variant(product, dice);
  });
}

TEST(LinearKernel, Fp8InputsAreWithinTheirBoundAndTheSameInEveryVariant) {
  if (!runtime().facts(0).has_fp8) GTEST_SKIP() << "the card has no FP8 tensor cores";
  int next = 0;
  for_random_cases(4, [&](Card& card, Dice& dice) {
    const int inputs = std::array{600, 40, 330, 256}[next % 4];
    const Epilogue epilogue = next % 4 == 0 ? Epilogue{.logits = true} : decoders_epilogue(next, dice);
    Product product = ragged_product(card, inputs, epilogue, dice);
    // With scales by block, and by channel.
    product.use_fp8_inputs({Code::kFp8, next++ % 2 == 0 ? kPairDepth : round_up(inputs, kQuantBlock),
                            dice.one_of({DType::kF32, DType::kBF16})},
                           dice);
    ASSERT_NO_FATAL_FAILURE(product.check_whole());
    check_variants(product, product.variants(), dice);
    const std::vector<Variant> on_wgmma = product.variants(true);
    if (on_wgmma.empty()) return;
    ASSERT_NO_FATAL_FAILURE(product.check_whole(on_wgmma.back().id));
    check_variants(product, on_wgmma, dice);
  });
}

// Stages are filled again, and a persistent block takes several tiles, from more than one band of rows.
TEST(LinearKernel, LongWorkGoesRoundTheRing) {
  int next = 0;
  for_random_cases(3, [&](Card& card, Dice& dice) {
    const Epilogue epilogue = decoders_epilogue(next, dice);
    Product tall(card, 1030 + dice.between(0, 100), 16 * dice.between(17, 18), 70, epilogue, dice);
    Product deep(card, 3, 80, 128 * 50 + dice.between(1, 128), epilogue, dice);
    for (Product* product : {&tall, &deep}) {
      if (next % 3 == 1) product->quantize({Code::kInt4});
      if (next % 3 == 2 && runtime().facts(0).has_fp8)
        product->use_fp8_inputs({Code::kFp8, kPairDepth}, dice);
      ASSERT_NO_FATAL_FAILURE(product->check_whole());
      const std::vector<Variant> variants = product->variants(true);
      if (next % 3 == 2 && !variants.empty()) product->check_whole(variants.back().id);
      for (const Variant& variant : variants) {
        SCOPED_TRACE(variant.name);
        if (product->rows() > variant.most_rows ||
            (product == &deep && variant.least_rows > 1 && !variant.wgmma))
          continue;
        ASSERT_NO_FATAL_FAILURE(
            product->check_part({0, product->rows()}, {0, product->channels()}, variant.id));
      }
    }
    ++next;
  });
}

TEST(LinearKernel, CodesGiveTheBitsOfTheirValuesInEveryFormat) {
  for_random_cases(120, [](Card& card, Dice& dice) {
    const int inputs = dice.one_of({1, 32, 33, 64, 96, 257, dice.between(300, 1700)});
    WeightFormat format = testing::random_format(dice);
    if (dice.between(0, 4) == 0) format.group = round_up(inputs, kQuantBlock);
    if (dice.between(0, 4) == 0) format = dice.one_of({kMxFp4Format, kNvFp4Format});
    Product product(card, dice.between(1, 20), dice.between(1, 50), inputs, {.logits = true}, dice);
    product.quantize(format);
    product.check_whole();
  });
}

TEST(LinearKernel, DecodesInHalvesOnlyWhatThatKeepsExact) {
  const auto does = [](HalfType type, float scale, float zero, Code code = Code::kInt4) {
    const WeightFormat format{code, kQuantBlock, DType::kF32, true};
    std::vector<float> staged(QuantizedRows{format, kQuantBlock}.row_bytes() / sizeof(float));
    const QuantizedRows rows{format, kQuantBlock, reinterpret_cast<std::byte*>(staged.data())};
    rows.scales(0)[0] = scale;
    rows.zeros(0)[0] = zero;
    return decodes_in_halves(rows, 1, type);
  };
  EXPECT_TRUE(does(HalfType::kBF16, 0x1.02p-30F, 120));
  EXPECT_FALSE(does(HalfType::kBF16, 1, 121));
  EXPECT_FALSE(does(HalfType::kBF16, 0x1.01p0F, 0));
  EXPECT_TRUE(does(HalfType::kF16, 0x1.01p0F, 127));
  EXPECT_FALSE(does(HalfType::kF16, 0x1.02p-30F, 0));
  EXPECT_FALSE(does(HalfType::kF16, 1, 0, Code::kInt8));
  for (const HalfType type : {HalfType::kF16, HalfType::kBF16}) {
    EXPECT_TRUE(does(type, 2, 0, Code::kMxFp4));
    EXPECT_FALSE(does(type, 4, 0, Code::kMxFp4));
    EXPECT_EQ(does(type, 0x1p-40F, 0, Code::kMxFp4), type == HalfType::kBF16);
  }
}

TEST(LinearKernel, EveryEpilogue) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    for (int activation = 0; activation <= static_cast<int>(Activation::kGegelu); ++activation) {
      for (int flags = 0; flags < 16; ++flags) {
        const Epilogue epilogue{static_cast<Activation>(activation),
                                (flags & 1) != 0,
                                (flags & 2) != 0,
                                (flags & 4) != 0,
                                (flags & 8) != 0,
                                dice.coin()};
        if (epilogue.activation == Activation::kGegelu && !epilogue.gated) continue;
        const int channels = epilogue.gated ? kPanel * dice.between(1, 3) : dice.between(1, 40);
        Product product(card, dice.between(1, 18), channels, dice.between(1, 70), epilogue, dice);
        ASSERT_NO_FATAL_FAILURE(product.check_whole()) << "activation " << activation << ", flags " << flags;
      }
    }
  });
}

TEST(LinearKernel, SumsOfIntegersAreExactAtAnyLength) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    for (const int inputs : {1, 7, 8, 63, 64, 129, 256, 257, 513, 769, 1300, 4099}) {
      for (const int rows : {dice.between(1, 16), dice.between(17, 32)}) {
        Product product(card, rows, dice.between(1, 32), inputs, {.logits = true}, dice);
        product.use_small_integers(dice);
        ASSERT_NO_FATAL_FAILURE(product.check_whole());
      }
    }
  });
  for_random_cases(1, [](Card& card, Dice& dice) {
    Product product =
        ragged_product(card, dice.between(513, 576 * std::min(effort(), 8)), {.logits = true}, dice);
    product.use_small_integers(dice);
    check_every_variant(product, dice);
  });
}

}  // namespace
}  // namespace tenon::gpu::test
