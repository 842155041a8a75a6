// The kernels that work row by row, against their definitions in double precision.

#include <numeric>

#include "backend/activations.h"
#include "codes.h"
#include "graph/step.h"
#include "support/formats.h"

namespace tenon::gpu::test {
namespace {

int random_width(Dice& dice) { return dice.one_of({1, 7, 8, 9, 16, 17, 100, 255, 1031, 2056, 8200}); }

// Some of the numbers below `count`, each at most once, and kNone among them.
std::vector<int> random_places(int size, int count, Dice& dice) {
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  dice.shuffle(places);
  places.resize(size);
  for (int& place : places) place = dice.between(0, 3) == 0 ? kNone : place;
  return places;
}

Bounded sum_of(const std::vector<Bounded>& terms) {
  Bounded sum;
  for (const Bounded& term : terms) {
    sum.value += term.value;
    sum.error += term.error + static_cast<double>(terms.size()) * unit_of(DType::kF32) * term.magnitude();
  }
  return sum;
}

// LayerNorm with a bias, RMSNorm without.
std::vector<Bounded> normalized(std::vector<Bounded> row, const Sheet& gain, const Sheet* bias,
                                float epsilon) {
  const auto width = static_cast<double>(row.size());
  const Bounded share = Bounded{1 / width}.rounded_to(DType::kF32);
  const Bounded minus_mean = bias != nullptr ? sum_of(row) * share * Bounded{-1} : Bounded{};
  std::vector<Bounded> squares;
  for (Bounded& x : row) {
    x = x + minus_mean;
    squares.push_back(x * x);
  }
  const Bounded variance = sum_of(squares) * share + Bounded{epsilon};
  const double inverse = 1 / std::sqrt(variance.value);
  // A root and a division.
  const Bounded scale = Bounded{inverse, 1 / std::sqrt(variance.value - variance.error) - inverse}
                            .rounded_to(DType::kF32)
                            .rounded_to(DType::kF32);
  for (int i = 0; i < std::ssize(row); ++i) {
    row[i] = row[i] * scale * Bounded{gain.at(0, i)};
    if (bias != nullptr) row[i] = row[i] + Bounded{bias->at(0, i)};
  }
  return row;
}

std::vector<Bounded> exactly(const Sheet& sheet, int row, Range columns) {
  std::vector<Bounded> values;
  for (const double value : sheet.values(row, columns)) values.push_back({value});
  return values;
}

TEST(RowKernels, Norm) {
  for_random_cases(30, [](Card& card, Dice& dice) {
    const int width = random_width(dice);
    const bool centres = dice.coin();
    // Squares that overflow 16 bits, and squares that epsilon outweighs.
    Sheet in = Sheet::random(card, dice.between(1, 5), width, dice, dice.one_of({1.0F, 3000.0F, 0.002F}));
    Sheet gain = Sheet::random_floats(card, 1, width, dice);
    Sheet bias = Sheet::random_floats(card, 1, width, dice);
    Sheet out(card, card.dtype(), in.rows(), width);
    constexpr float kEpsilon = 1e-5F;
    card.run(Norm{card.type(), in.halves(), in.rows(), width, gain.floats().data,
                  centres ? bias.floats().data : nullptr, kEpsilon, out.halves()});
    out.fetch();
    for (int row = 0; row < in.rows(); ++row) {
      const auto expected =
          normalized(exactly(in, row, {0, width}), gain, centres ? &bias : nullptr, kEpsilon);
      for (int i = 0; i < width; ++i) ASSERT_TRUE(out.holds(row, i, expected[i]));
    }
  });
}

TEST(RowKernels, NormOfRunsWithAResidualAndAScale) {
  for_random_cases(6, [](Card& card, Dice& dice) {
    const int run = kTile * dice.between(1, 20);
    const int runs = dice.between(1, 4);
    Sheet in = Sheet::random(card, 2, run * runs, dice);
    Sheet residual = Sheet::random(card, 2, in.width(), dice);
    Sheet gain = Sheet::random_floats(card, 1, run, dice);
    Sheet out(card, card.dtype(), 2, in.width());
    card.run(Norm{card.type(),
                  in.halves(),
                  2,
                  run,
                  gain.floats().data,
                  nullptr,
                  1e-5F,
                  out.halves(),
                  {},
                  runs,
                  residual.halves(),
                  card.put(std::vector{0.7F})});
    out.fetch();
    for (int index = 0; index < 2 * runs; ++index) {
      const int row = index / runs;
      const int first = index % runs * run;
      const auto unit = normalized(exactly(in, row, {first, first + run}), gain, nullptr, 1e-5F);
      for (int i = 0; i < run; ++i)
        ASSERT_TRUE(
            out.holds(row, first + i, (unit[i] + Bounded{residual.at(row, first + i)}) * Bounded{0.7F}));
    }
  });
}

TEST(RowKernels, Elementwise) {
  for_random_cases(14, [](Card& card, Dice& dice) {
    Sheet in = Sheet::random(card, 2, random_width(dice), dice, 3);
    Sheet factor = Sheet::random(card, 2, in.width(), dice);
    const bool clamps = dice.coin();
    const bool multiplies = dice.coin();
    const auto activation = static_cast<Activation>(dice.between(0, static_cast<int>(Activation::kRelu)));
    Sheet out(card, card.dtype(), 2, in.width());
    card.run(Elementwise{card.type(), in.halves(), 2, in.width(),
                         clamps ? card.put(std::vector{-0.5F}) : nullptr,
                         clamps ? card.put(std::vector{1.2F}) : nullptr, activation,
                         multiplies ? factor.halves() : Rows{}, out.halves()});
    out.fetch();
    for (int row = 0; row < 2; ++row) {
      for (int i = 0; i < in.width(); ++i) {
        const auto x = static_cast<float>(in.at(row, i));
        const Bounded y{numeric::activate(activation, clamps ? std::clamp(x, -0.5F, 1.2F) : x)};
        ASSERT_TRUE(out.holds(row, i, y * Bounded{multiplies ? factor.at(row, i) : 1}));
      }
    }
  });
}

TEST(RowKernels, PoolRows) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    const int group = dice.one_of({1, 4, 9});
    const int width = random_width(dice);
    Sheet in = Sheet::random(card, 2 * group, width, dice);
    Sheet bias = Sheet::random_floats(card, 1, width, dice);
    Sheet gain = Sheet::random_floats(card, 1, width, dice);
    const bool standardizes = dice.coin();
    Sheet out(card, card.dtype(), 2, width);
    card.run(PoolRows{card.type(), in.halves(), 2, width, group, 0.3F,
                      standardizes ? bias.floats().data : nullptr,
                      standardizes ? gain.floats().data : nullptr, out.halves()});
    out.fetch();
    for (int row = 0; row < 2; ++row) {
      for (int i = 0; i < width; ++i) {
        Bounded y;
        for (int member = 0; member < group; ++member) y = y + Bounded{in.at(row * group + member, i)};
        y = y * Bounded{0.3F};
        ASSERT_TRUE(
            out.holds(row, i, standardizes ? (y + Bounded{-bias.at(0, i)}) * Bounded{gain.at(0, i)} : y));
      }
    }
  });
}

TEST(RowKernels, NormRoundsItsOutputToFp8AsAProductWould) {
  if (!runtime().facts(0).has_fp8) GTEST_SKIP() << "the card has no FP8 tensor cores";
  for_random_cases(10, [](Card& card, Dice& dice) {
    const int width = random_width(dice);
    Sheet in = Sheet::random(card, 2, width, dice);
    Sheet weights = Sheet::random(card, 1, width, dice);
    const Matrix matrix = put_codes(card, weights, {Code::kFp8, kPairDepth});
    const float* gain = Sheet::random_floats(card, 1, width, dice).floats().data;
    const auto product = [&](bool fused) {
      const Rows normed = Sheet(card, card.dtype(), 2, width).halves();
      const Fp8Rows fp8{Sheet(card, card.dtype(), 2, Fp8Rows::halves(width)).halves(),
                        Sheet(card, DType::kF32, 1, 2).floats().data};
      Sheet out(card, DType::kF32, 2, 1);
      card.run(
          Norm{card.type(), in.halves(), 2, width, gain, nullptr, 1e-5F, normed, fused ? fp8 : Fp8Rows{}},
          Linear{.type = card.type(),
                 .in = normed,
                 .rows = 2,
                 .weight = matrix,
                 .logits = out.floats(),
                 .fp8 = fp8,
                 .fills_fp8 = !fused});
      out.fetch();
      return std::pair(out.at(0, 0), out.at(1, 0));
    };
    EXPECT_EQ(product(true), product(false));
  });
}

TEST(RowKernels, Embed) {
  for_random_cases(40, [](Card& card, Dice& dice) {
    const int width = std::min(random_width(dice), 2100);
    Sheet table = Sheet::random(card, dice.between(1, 40), width, dice);
    const Matrix stored =
        dice.coin() ? put_matrix(card, table)
                    : put_codes(card, table,
                                dice.one_of({testing::random_format(dice), testing::random_format(dice),
                                             kMxFp4Format, kNvFp4Format}));
    const Range owned = Range{0, table.rows()} + dice.one_of({0, 32});
    Sheet features(card, DType::kF32, 3, width, 1);
    for (int i = 0; i < 3 * width; ++i) features.set(i / width, i % width, dice.real(-1, 1));
    const bool has_features = dice.coin();
    const float scale = dice.one_of({1.0F, 10.3F});
    std::vector<int> keys{owned.begin, owned.end - 1, owned.end, std::max(0, owned.begin - 1)};
    for (int row = 0; row < 5; ++row)
      keys.push_back(dice.between(embedded_row(2), dice.one_of({0, owned.end})));
    Sheet out(card, card.dtype(), static_cast<int>(keys.size()), width);
    card.run(Embed{card.type(), card.put(keys), out.rows(), stored, owned.begin, owned.end, scale,
                   has_features ? features.floats() : FloatRows{}, out.halves()});
    out.fetch();
    for (int row = 0; row < out.rows(); ++row) {
      const int key = keys[row];
      if (key >= 0 && !owned.contains(key)) {
        ASSERT_TRUE(out.is_poison(row, {0, width})) << key;
        continue;
      }
      for (int i = 0; i < width; ++i) {
        ASSERT_TRUE(out.holds(row, i,
                              key >= 0 ? Bounded{table.at(key - owned.begin, i)} * Bounded{scale}
                                       : Bounded{has_features ? features.at(embedded_row(key), i) : 0}));
      }
    }
  });
}

TEST(RowKernels, Add) {
  for_random_cases(24, [](Card& card, Dice& dice) {
    const int width = random_width(dice);
    const bool listed = dice.coin();
    Sheet right = Sheet::random(card, dice.between(1, 5), width, dice);
    Sheet left = Sheet::random(card, right.rows() + (listed ? 3 : 0), width, dice);
    std::vector<int> targets = random_places(right.rows(), left.rows(), dice);
    if (!listed) std::iota(targets.begin(), targets.end(), 0);
    const bool gated = dice.coin();
    const bool complement = gated && dice.coin();
    Sheet gate = Sheet::random_floats(card, 1, 1, dice, 2);
    // CUDA documents tanhf to two units in the last place.
    Bounded share = gated ? Bounded{std::tanh(gate.at(0, 0)), 0x1p-22} : Bounded{1};
    if (complement) share = Bounded{1} + share * Bounded{-1};

    Sheet out(card, card.dtype(), left.rows(), width);
    card.run(Add{card.type(), left.halves(), right.halves(), right.rows(), width,
                 gated ? gate.floats().data : nullptr, complement, listed ? card.put(targets) : nullptr,
                 out.halves()});
    out.fetch();
    for (int row = 0; row < out.rows(); ++row) {
      const auto source = static_cast<int>(std::ranges::find(targets, row) - targets.begin());
      ASSERT_EQ(out.is_poison(row, {0, width}), source == right.rows());
      for (int i = 0; i < width && source < right.rows(); ++i) {
        ASSERT_TRUE(out.holds(row, i, Bounded{left.at(row, i)} + share * Bounded{right.at(source, i)}));
      }
    }
  });
}

// Other launches fill the columns between and after, so none of them is padding.
TEST(RowKernels, Pick) {
  for_random_cases(20, [](Card& card, Dice& dice) {
    Sheet in = Sheet::random(card, 20, std::min(random_width(dice), 1100), dice);
    const int rows = dice.between(1, 6);
    const int group = dice.between(1, 3);
    const int step = dice.one_of({1, 1, 3});
    const int column = dice.one_of({0, 1, in.width()});
    const std::vector<int> list = random_places(rows * group, in.rows(), dice);
    Sheet out(card, card.dtype(), rows, column + in.width() * step + 20);
    Rows target = out.halves();
    target.data += column;
    const bool listed = dice.between(0, 3) > 0;
    card.run(Pick{in.halves(), in.width(), listed ? card.put(list) : nullptr, group, rows, step, target});
    out.fetch();
    for (int row = 0; row < rows; ++row) {
      const int source = listed ? list[row * group] : row;
      const auto picked = source < 0 ? std::vector<Half>(in.width()) : in.bits(source, {0, in.width()});
      std::vector<Half> expected(out.width(), kPoison);
      for (int i = 0; i < in.width(); ++i) expected[column + i * step] = picked[i];
      ASSERT_EQ(out.bits(row, {0, out.width()}), expected);
    }
  });
}

TEST(RowKernels, Reorder) {
  for_random_cases(10, [](Card& card, Dice& dice) {
    Sheet in = Sheet::random(card, dice.between(1, 4), random_width(dice), dice);
    std::vector<float> order(in.width());
    std::iota(order.begin(), order.end(), 0.0F);
    dice.shuffle(order);
    Sheet out(card, card.dtype(), in.rows(), in.width());
    card.run(Reorder{in.halves(), in.rows(), in.width(), card.put(order), out.halves()});
    out.fetch();
    for (int row = 0; row < in.rows(); ++row) {
      for (int i = 0; i < in.width(); ++i) ASSERT_EQ(out.at(row, i), in.at(row, static_cast<int>(order[i])));
    }
  });
}

TEST(RowKernels, ConvertRoundsAsTheHostDoes) {
  for_random_cases(12, [](Card& card, Dice& dice) {
    const int rows = dice.between(1, 4);
    const int width = random_width(dice);
    Sheet floats(card, DType::kF32, rows, width, 1);
    Sheet rounded(card, card.dtype(), rows, width);
    for (int i = 0; i < rows * width; ++i) {
      // With ties, and beyond both ends of fp16's range.
      const float value = std::ldexp(static_cast<float>(dice.between(-9000, 9000)), dice.between(-40, 5));
      floats.set(i / width, i % width, value);
      rounded.set(i / width, i % width, value);
    }
    Sheet narrow(card, card.dtype(), rows, width);
    card.run(Convert{card.type(), narrow.halves(), floats.floats(), rows, width, false});
    narrow.fetch();
    Sheet wide(card, DType::kF32, rows, width, 1);
    card.run(Convert{card.type(), rounded.halves(), wide.floats(), rows, width, true});
    wide.fetch();
    for (int row = 0; row < rows; ++row) {
      ASSERT_EQ(narrow.bits(row, {0, width}), rounded.bits(row, {0, width}));
      ASSERT_EQ(wide.values(row, {0, width}), rounded.values(row, {0, width}));
    }
  });
}

TEST(RowKernels, RopeAngles) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    const int pairs = dice.one_of({1, 3, 48, 128});
    const std::vector<int> positions{0, 1, dice.between(2, 4096), 131071, 1 << 20, 7};
    const int axes = pairs % 2 == 0 ? dice.between(1, 2) : 1;
    Sheet frequencies = Sheet::random_floats(card, 1, pairs, dice);
    const float magnitude = dice.one_of({1.0F, 1.19F});
    Sheet out(card, DType::kF32, static_cast<int>(positions.size()) / axes, 2 * pairs);
    card.run(RopeAngles{card.put(positions), out.rows(), frequencies.floats().data, pairs, magnitude,
                        out.floats(), 1, axes});
    out.fetch();
    for (int row = 0; row < out.rows(); ++row) {
      for (int pair = 0; pair < pairs; ++pair) {
        const double angle =
            static_cast<float>(positions[row * axes + pair / (pairs / axes)] * frequencies.at(0, pair));
        // CUDA documents sinf and cosf to two units in the last place.
        ASSERT_TRUE(out.holds(row, pair, Bounded{std::cos(angle), 0x1p-23} * Bounded{magnitude}));
        ASSERT_TRUE(out.holds(row, pairs + pair, Bounded{std::sin(angle), 0x1p-23} * Bounded{magnitude}));
      }
    }
  });
}

TEST(RowKernels, AdjustLogits) {
  for_random_cases(12, [](Card& card, Dice& dice) {
    const Sheet before = Sheet::random_floats(card, dice.between(1, 3), random_width(dice), dice, 30);
    const float scale = dice.one_of({1.0F, 0.3F});
    std::vector<int> banned(dice.one_of({0, 1, 700}));
    for (int& token : banned) token = dice.between(0, before.width() - 1);
    const float cap = dice.one_of({0.0F, 4.0F});
    Sheet logits = before;
    card.run(AdjustLogits{logits.floats(), logits.rows(), logits.width(), scale, card.put(banned),
                          static_cast<int>(banned.size()), cap});
    logits.fetch();
    for (int row = 0; row < logits.rows(); ++row) {
      std::vector<double> expected = before.values(row, {0, before.width()});
      for (double& logit : expected) {
        const auto scaled = static_cast<float>(logit * scale);
        logit = cap != 0 ? numeric::soft_cap(scaled, cap) : scaled;
      }
      for (const int token : banned) expected[token] = -INFINITY;
      ASSERT_EQ(logits.values(row, {0, before.width()}), expected);
    }
  });
}

TEST(RowKernels, CarryTokens) {
  for_random_cases(6, [](Card& card, Dice& dice) {
    const int rows = dice.one_of({1, 33, 1100});
    std::vector<Sampled> sampled(40);
    for (Sampled& entry : sampled) entry.token = dice.between(0, 130000);
    std::vector<int> keys;
    std::vector<int> expected;
    for (int row = 0; row < rows; ++row) {
      const int index = dice.one_of({0, dice.between(0, 39)});
      keys.push_back(dice.one_of({index, embedded_row(index), sampled_token(index)}));
      expected.push_back(keys.back() == sampled_token(index) ? sampled[index].token : keys.back());
    }
    expected.push_back(keys.emplace_back(sampled_token(0)));  // past the end
    int* on_device = card.put(keys);
    card.run(CarryTokens{on_device, rows, sampled_token(0), card.put(sampled)});
    card.get(keys, on_device);
    ASSERT_EQ(keys, expected);
  });
}

TEST(RowKernels, CopyJoinsColumnsOrChoosesRowsAtAnyAlignment) {
  for_random_cases(40, [](Card& card, Dice& dice) {
    const int rows = dice.one_of({1, 2, 5, 37});
    const bool by_key = dice.coin();
    const int alignment = dice.one_of({1, 8});
    const auto some_width = [&] { return dice.one_of({1, 2, 9, 16, 37, 150}) * alignment; };
    const int whole_width = some_width();
    Copy copy{.source_count = dice.between(1, kMaxSources), .rows = rows, .in_background = dice.coin()};
    std::vector<int> keys(rows);
    for (int& key : keys) key = dice.between(-1, 2 * copy.source_count);
    if (by_key) copy.keys = card.put(keys);

    std::vector<std::vector<Half>> expected(rows);
    for (int i = 0, column = 0; i < copy.source_count; ++i) {
      // A rank may have no column of a tensor.
      const int width = by_key ? whole_width : i > 0 && dice.between(0, 5) == 0 ? 0 : some_width();
      Sheet from(card, card.dtype(), rows, width, alignment);
      for (int j = 0; j < rows * width; ++j) from.set(j / width, j % width, dice.real(-9, 9));
      copy.sources[i] = {from.halves(), width, column, 2 * i, 2 * i + 2};
      for (int row = 0; row < rows; ++row) {
        expected[row].resize(column + width, kPoison);
        if (by_key && !Range{2 * i, 2 * i + 2}.contains(keys[row])) continue;
        std::ranges::copy(from.bits(row, {0, width}), expected[row].begin() + column);
      }
      if (!by_key) column += width + dice.one_of({0, 0, alignment});
    }
    Sheet to(card, card.dtype(), rows, static_cast<int>(expected[0].size()), alignment);
    copy.to = to.halves();
    card.run(copy);
    to.fetch();
    for (int row = 0; row < rows; ++row) ASSERT_EQ(to.bits(row, {0, to.width()}), expected[row]);
  });
}

void rotate(std::vector<Bounded>& head, const Sheet& angles, int row) {
  const int pairs = angles.width() / 2;
  for (int i = 0; i < pairs; ++i) {
    const Bounded cosine{angles.at(row, i)};
    const double sine = angles.at(row, pairs + i);
    std::tie(head[i], head[pairs + i]) = std::pair(head[i] * cosine + head[pairs + i] * Bounded{-sine},
                                                   head[pairs + i] * cosine + head[i] * Bounded{sine});
  }
}

TEST(RowKernels, CacheWrite) {
  for_random_cases(40, [](Card& card, Dice& dice) {
    constexpr int kBlocks = 3;
    const int size = dice.one_of({1, 2, 6, 16, 33, 64, 80, 128, 255, kMaxHeadSize});
    CacheSheet cache(card, kBlocks, dice.between(1, 3), size, dice.one_of({16, 48}));
    // In cross-attention, an op has only queries or none.
    const int query_heads = dice.one_of({0, 1, 5, 9});
    const int kv_heads = query_heads > 0 && dice.between(0, 4) == 0 ? 0 : cache.heads();
    const int rows = dice.between(1, 5);
    const Sheet given = Sheet::random(card, rows, (query_heads + 2 * kv_heads) * size, dice, 2);
    Sheet angles = Sheet::random_floats(card, rows, 2 * dice.one_of({0, size / 2, size / 3}), dice);
    Sheet query_gain = Sheet::random_floats(card, 1, size, dice);
    Sheet key_gain = Sheet::random_floats(card, 1, size, dice);
    Sheet qkv = given;
    CacheWrite write{.type = card.type(),
                     .qkv = qkv.halves(),
                     .rows = rows,
                     .query_heads = query_heads,
                     .kv_heads = kv_heads,
                     .query_scale = 0.37F,
                     .angles = angles.width() > 0 ? angles.floats() : FloatRows{},
                     .pairs = angles.width() / 2,
                     .epsilon = 0.01F,
                     .cache = cache.on_device(),
                     .page = dice.between(0, kBlocks - 1)};
    const bool normalizes = dice.coin();
    if (normalizes) {
      write.query_gain = query_gain.floats().data;
      write.key_gain = key_gain.floats().data;
    }
    Sheet value_gain = Sheet::random_floats(card, 1, size, dice);
    if (dice.coin()) write.value_gain = value_gain.floats().data;
    write.values_are_keys = dice.coin();
    const bool placed = dice.between(0, 3) > 0;
    std::vector<CachePlace> places;
    for (const int place : random_places(rows, kBlocks * cache.block_size(), dice)) {
      places.push_back(!placed     ? CachePlace{write.page, static_cast<int>(places.size())}
                       : place < 0 ? CachePlace{kNone}
                                   : CachePlace{place % kBlocks, place / kBlocks});
    }
    if (placed) write.places = card.put(places);
    card.run(write);
    qkv.fetch();
    cache.sheet().fetch();

    const auto prepared = [&](int row, int head, const Sheet& gain) {
      std::vector<Bounded> values = exactly(given, row, Range{head, head + 1} * size);
      if (normalizes) values = normalized(values, gain, nullptr, write.epsilon);
      rotate(values, angles, row);
      return values;
    };
    int written = 0;
    for (int row = 0; row < rows; ++row) {
      if (places[row].block < 0) continue;
      for (int head = 0; head < query_heads; ++head) {
        const std::vector<Bounded> query = prepared(row, head, query_gain);
        for (int i = 0; i < size; ++i) {
          ASSERT_TRUE(qkv.holds(row, head * size + i, query[i] * Bounded{write.query_scale}));
        }
      }
      for (int head = 0; head < kv_heads; ++head, written += 2) {
        const auto [key_row, value_row] = cache.rows_of(places[row], head);
        std::vector<Bounded> key = prepared(row, query_heads + head, key_gain);
        const int value_head = query_heads + (write.values_are_keys ? 0 : kv_heads) + head;
        std::vector<Bounded> value = exactly(given, row, Range{value_head, value_head + 1} * size);
        if (write.value_gain != nullptr) value = normalized(value, value_gain, nullptr, write.epsilon);
        key.resize(cache.padded_size());
        value.resize(cache.padded_size());
        for (int i = 0; i < cache.padded_size(); ++i) ASSERT_TRUE(cache.sheet().holds(key_row, i, key[i]));
        for (int i = 0; i < cache.padded_size(); ++i) {
          ASSERT_TRUE(cache.sheet().holds(value_row, i, value[i]));
          ASSERT_TRUE(write.value_gain != nullptr || cache.sheet().at(value_row, i) == value[i].value);
        }
      }
    }
    for (int row = 0; row < cache.sheet().rows(); ++row) {
      written -= cache.sheet().is_poison(row, {0, cache.padded_size()}) ? 0 : 1;
    }
    ASSERT_EQ(written, 0) << "other slots were written";
  });
}

TEST(RowKernels, CacheWriteMakesTheHostsCodes) {
  for_random_cases(30, [](Card& card, Dice& dice) {
    constexpr int kBlockSize = 48;
    const DType type = dice.one_of({DType::kInt8, DType::kFp8});
    const int size = dice.one_of({1, 6, 16, 33, 80, 128, kMaxHeadSize});
    const int heads = dice.between(1, 3);
    QuantizedCache found(card, type, 2, heads, size, kBlockSize);
    QuantizedCache expected = found;
    Sheet qkv = Sheet::random(card, 4, 2 * heads * size, dice, dice.one_of({0.0F, 1e-3F, 2.0F, 6e4F}));
    // Quarter turns, which are exact.
    const int pairs = size / dice.between(2, 3);
    Sheet angles(card, DType::kF32, qkv.rows(), 2 * pairs);
    for (int i = 0; i < qkv.rows() * 2 * pairs; ++i)
      angles.set(i / 2 / pairs, i % (2 * pairs), i / pairs % 2 == 0 ? 0 : 1);
    std::vector<CachePlace> places;
    for (const int place : random_places(qkv.rows(), 2 * kBlockSize, dice))
      places.push_back({place < 0 ? kNone : place % 2, place / 2});
    card.run(CacheWrite{.type = card.type(),
                        .qkv = qkv.halves(),
                        .rows = qkv.rows(),
                        .kv_heads = heads,
                        .angles = angles.floats(),
                        .pairs = pairs,
                        .cache = found.on_device(),
                        .places = card.put(places)});
    found.fetch();
    for (int row = 0; row < qkv.rows(); ++row) {
      for (int head = 0; head < 2 * heads && places[row].block >= 0; ++head) {
        std::vector<double> x = qkv.values(row, Range{head, head + 1} * size);
        for (int i = 0; i < pairs && head < heads; ++i)
          std::tie(x[i], x[pairs + i]) = std::pair(x[i] * 0 - x[pairs + i], x[pairs + i] * 0 + x[i]);
        expected.set(places[row], head % heads, head >= heads, QuantizedHead::of(x, type));
      }
    }
    ASSERT_EQ(found.bits(), expected.bits());
  });
}

TEST(RowKernels, CacheWriteKeepsValuesFiniteAndSpoilsTheirKey) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    const std::vector<float> values{INFINITY, -INFINITY, NAN, -NAN};
    CacheSheet cache(card, 1, 1, 4, kTile);
    Sheet qkv = Sheet::random(card, 1, 8, dice);
    for (int i = 0; i < 4; ++i) qkv.set(0, 4 + i, values[i]);
    card.run(CacheWrite{
        .type = card.type(), .qkv = qkv.halves(), .rows = 1, .kv_heads = 1, .cache = cache.on_device()});
    cache.sheet().fetch();
    for (const double value : cache.sheet().values(cache.rows_of({}, 0).second, {0, 4})) {
      EXPECT_EQ(std::abs(value), card.dtype() == DType::kF16 ? 65504 : 0x1.fep127);
    }
    EXPECT_TRUE(std::isnan(cache.sheet().at(cache.rows_of({}, 0).first, 0)));
    for (const DType type : {DType::kInt8, DType::kFp8}) {
      QuantizedCache coded(card, type, 1, 1, 4, kTile);
      card.run(CacheWrite{
          .type = card.type(), .qkv = qkv.halves(), .rows = 1, .kv_heads = 1, .cache = coded.on_device()});
      coded.fetch();
      for (int i = 0; i < 4; ++i) {
        qkv.set(0, 0, coded.get({}, 0, true).at(i, type));
        EXPECT_TRUE(std::isfinite(qkv.at(0, 0)));
      }
    }
  });
}

}  // namespace
}  // namespace tenon::gpu::test
