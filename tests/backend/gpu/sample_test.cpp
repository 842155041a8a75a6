// The device must sample the tokens that the host's sampler gives from the same logits, and give the same
// bits however many blocks share a row.

#include <fmt/core.h>

#include <bit>
#include <ranges>

#include "backend/gpu/sample_scratch.h"
#include "backend/host/sizing.h"
#include "card.h"
#include "sampling/device_sampling.h"

namespace tenon::gpu::test {
namespace {

constexpr Sampled kUntouched{.token = -7};

std::vector<float> random_logits(int width, Dice& dice) {
  const float reach = dice.one_of({0.0F, 0.01F, 2.0F, 12.0F, 200.0F});
  const float centre = dice.one_of({0.0F, 0.0F, -40.0F, 15.0F});
  const bool ties = dice.coin();
  const int banned_tenths = dice.one_of({0, 0, 1, 9});
  std::vector<float> logits(width);
  for (float& logit : logits) {
    // The sum of three has thin tails, as a model's logits do.
    logit = centre + reach * (dice.real(-1, 1) + dice.real(-1, 1) + dice.real(-1, 1)) / 2;
    // Rounding gives zeros of both signs too.
    if (ties) logit = std::round(logit);
    if (dice.between(0, 9) < banned_tenths) logit = -INFINITY;
  }
  logits[dice.between(0, width - 1)] = centre;
  return logits;
}

// A row of logits, and the request that it belongs to.
struct Case {
  std::vector<float> logits;
  SamplingParams params;
  std::vector<TokenId> tokens;
  size_t prompt_length = 0;
  std::optional<TokenId> scored;  // in place of a sample

  SampleInputs request() const { return {params, *params.seed, tokens, prompt_length}; }
};

// They favour the likeliest tokens, on which they have an effect.
void add_edits(Case& row, Dice& dice) {
  const auto width = static_cast<int>(row.logits.size());
  std::vector<TokenId> likeliest(std::min(width, 6));
  std::ranges::partial_sort_copy(
      std::views::iota(0, width), likeliest, std::greater(), [&](TokenId token) { return row.logits[token]; },
      [&](TokenId token) { return row.logits[token]; });
  const auto some_token = [&] {
    return dice.coin() ? dice.between(0, width - 1) : likeliest[dice.between(0, std::min(width, 6) - 1)];
  };
  row.tokens.resize(dice.one_of({1, 2, 4, 12, 12, 3000}));
  std::ranges::generate(row.tokens, some_token);
  row.prompt_length = dice.between(1, static_cast<int>(row.tokens.size()));
  SamplingParams& params = row.params;
  params.repetition_penalty = dice.one_of({1.0F, 1.7F, 0.6F});
  params.presence_penalty = dice.one_of({0.0F, 1.5F});
  params.frequency_penalty = dice.one_of({0.0F, 0.8F, -0.3F});
  if (dice.coin()) params.logit_bias = {{some_token(), dice.real(-5, 5)}};
  if (dice.coin()) params.stop_token_ids = {some_token()};
  params.min_tokens = dice.one_of({0, 3});
}

Case random_case(int width, Dice& dice) {
  Case row{random_logits(width, dice),
           {.temperature = dice.one_of({0.0F, 1e-6F, 1e-4F, 0.3F, 0.7F, 1.0F, 1.0F, 2.0F, 50.0F}),
            .top_p = dice.one_of({1.0F, 1.0F, 1.0F, 0.999F, 0.9F, 0.5F, 0.25F, 1e-6F}),
            .top_k = dice.one_of({0, 0, -1, 1, 2, 5, 50, width - 1, width, width + 1}),
            .min_p = dice.one_of({0.0F, 0.0F, 0.0F, 0.05F, 0.5F, 1.0F}),
            .seed = dice.between(0, 1 << 30)},
           {0},
           1};
  if (dice.coin()) row.params.logprobs = dice.one_of({0, 1, 5, kMostListed, kMostListed + 1});
  if (width > 1 && dice.between(0, 2) == 0) add_edits(row, dice);
  // A prompt may hold a token that has no logit.
  if (row.params.logprobs && dice.between(0, 3) == 0)
    row.scored = dice.one_of({0, width, dice.between(0, width - 1)});
  return row;
}

// With the fields that the kernel leaves alone.
auto bits_of(const Sampled& sampled) {
  return std::bit_cast<std::array<uint32_t, sizeof(Sampled) / 4>>(sampled);
}

std::vector<Sampled> run_in_parts(Card& card, Sample op, const Sheet& given, int parts) {
  Sheet logits = given;
  std::vector<Sampled> sampled(op.rows + 1, kUntouched);
  const std::vector<int> zeros(parts > 1 ? op.rows : 0);
  op.logits = logits.floats();
  op.sampled = card.put(sampled);
  op.parts = parts;
  // All ones is NaN and negative, and the other filling is a large logit and a large count.
  const uint32_t poison = parts % 2 == 0 ? ~0U : 0x7e7e7e7eU;
  op.scratch = reinterpret_cast<std::byte*>(
      card.put(std::vector(sample_scratch_bytes(op.rows, op.width, parts) / sizeof poison, poison)));
  op.counters = card.put(zeros);
  card.run(op);

  card.get(sampled, op.sampled);
  logits.fetch();
  for (int row = 0; row < op.rows; ++row) {
    EXPECT_TRUE(logits.bits(row, {0, op.width}) == given.bits(row, {0, op.width}))
        << "row " << row << " has changed";
  }
  if (parts > 1) {
    std::vector<int> counters(op.rows, -1);
    card.get(counters, op.counters);
    EXPECT_EQ(counters, zeros);
  }
  EXPECT_EQ(sampled.back().token, kUntouched.token);
  sampled.pop_back();
  return sampled;
}

// With one block for each row, which each of the splits must agree with.
std::vector<Sampled> draw_on(Card& card, const std::vector<Case>& rows, const std::vector<int>& splits) {
  Sheet given(card, DType::kF32, static_cast<int>(rows.size()), static_cast<int>(rows[0].logits.size()));
  Step step;
  std::vector<int> tokens;
  for (int row = 0; row < given.rows(); ++row) {
    for (int token = 0; token < given.width(); ++token) given.set(row, token, rows[row].logits[token]);
    if (rows[row].scored) {
      DeviceSampling::add_score(*rows[row].scored, *rows[row].params.logprobs, step);
    } else {
      DeviceSampling().add_sample(rows[row].request(), given.width(), step);
    }
    tokens.insert(tokens.end(), {0, rows[row].tokens.back()});
    step.logit_rows.push_back(2 * row + 1);
  }
  const Sample op{.rows = given.rows(),
                  .width = given.width(),
                  .samples = card.put(step.samples),
                  .edits = card.put(step.edits),
                  .tokens = card.put(tokens),
                  .token_rows = card.put(step.logit_rows)};
  std::vector<Sampled> sampled = run_in_parts(card, op, given, 1);
  for (const int parts : splits) {
    SCOPED_TRACE(fmt::format("in {} parts", parts));
    const std::vector<Sampled> spread = run_in_parts(card, op, given, parts);
    for (int row = 0; row < op.rows; ++row)
      EXPECT_EQ(bits_of(spread[row]), bits_of(sampled[row])) << "row " << row;
  }
  return sampled;
}

// The host adds the weights in chains of floats, which lose more than the device's sum. Both then round
// twice.
void expect_logprob(float found, float expected, int width) {
  if (std::isinf(expected)) {
    EXPECT_EQ(found, expected);
  } else {
    EXPECT_NEAR(found, expected, 2 * unit_of(DType::kF32) * (width / 16.0 + 8 + 2 * std::abs(expected)));
  }
}

std::vector<Case> random_cases(int count, int width, Dice& dice) {
  std::vector<Case> rows(count);
  for (Case& row : rows) row = random_case(width, dice);
  return rows;
}

void check_against_host(Card& card, std::vector<Case> rows, const std::vector<int>& splits) {
  const auto width = static_cast<int>(rows[0].logits.size());
  const std::vector<Sampled> all_sampled = draw_on(card, rows, splits);

  std::vector<float> scratch(host::sampler_bytes(width) / sizeof(float));
  Sampler sampler(*cpu::supported_kernels().front(), width, scratch.data());
  for (size_t index = 0; index < rows.size(); ++index) {
    Case& row = rows[index];
    const Sampled& sampled = all_sampled[index];
    const SamplingParams& params = row.params;
    SCOPED_TRACE(fmt::format(
        "row {} of width {}: temperature {}, top_p {}, top_k {}, min_p {}, after {} tokens", index, width,
        params.temperature, params.top_p, params.top_k, params.min_p, row.tokens.size()));
    if (params.logprobs > kMostListed) {
      ASSERT_EQ(sampled.token, kUntouched.token) << "the row is the host's";
      continue;
    }
    row.logits.resize(round_up(width, kTile));
    const std::span<const float> logits(row.logits.data(), width);
    const TokenId token = row.scored ? *row.scored : sampler.sample(logits, row.request());
    ASSERT_EQ(sampled.token, token);
    if (!params.logprobs) continue;
    const auto [chosen, top] = sampler.logprobs(logits, token, *params.logprobs);
    EXPECT_EQ(sampled.rank, chosen.rank);
    expect_logprob(sampled.logprob, chosen.logprob, width);
    for (size_t i = 0; i < top.size(); ++i) {
      ASSERT_EQ(sampled.likeliest[i].token, top[i].token) << "at rank " << top[i].rank;
      expect_logprob(sampled.likeliest[i].logprob, top[i].logprob, width);
    }
  }
}

TEST(SampleKernel, DrawsAsTheHostDoes) {
  const std::array widths{1, 2, 4, 19, 33, 90, 1000, 1025, 4099};
  int next = 0;
  for_random_cases(widths.size(), [&](Card& card, Dice& dice) {
    const int width = widths[next++ % widths.size()];
    check_against_host(card, random_cases(100, width, dice), {dice.between(2, 7)});
  });
}

TEST(SampleKernel, TakesTheMostPartsAndMorePartsThanPieces) {
  const std::array widths{5, 300, 2100};
  int next = 0;
  for_random_cases(widths.size(), [&](Card& card, Dice& dice) {
    const int width = widths[next++ % widths.size()];
    check_against_host(card, random_cases(8, width, dice), {33, kMostSampleParts});
  });
}

TEST(SampleKernel, DrawsAsTheHostDoesFromALargeVocabulary) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    check_against_host(card, random_cases(16, 128256 + dice.between(0, 1), dice), {3});
  });
}

// Flat rows, ties and crowds overflow the lists of survivors.
TEST(SampleKernel, DrawsAsTheHostDoesFromFlatCrowdedAndPeakedRows) {
  constexpr int kWidth = 2500;
  const std::vector<std::function<float(int)>> shapes{
      [](int /*token*/) { return 3.0F; }, [](int token) { return static_cast<float>(token % 3); },
      [](int token) { return static_cast<float>(token) / 100; },
      [](int token) { return token == 1234 ? 60.0F : static_cast<float>(token % 7); },
      // One token far below makes the bins so wide that all the others share one.
      [](int token) { return token == 9 ? -50.0F : static_cast<float>(token * 37 % kWidth) * 1e-5F; },
      // Half of a warp's lanes have all of the likely tokens.
      [](int token) { return static_cast<float>(token) / 1000 - (token % 256 < 128 ? 0.0F : 9.0F); }};
  const std::vector<SamplingParams> cuts{
      {}, {.top_p = 0.61F}, {.top_k = 40}, {.top_p = 0.83F, .top_k = 40}, {.top_p = 0.61F, .top_k = 700}};
  for_random_cases(1, [&](Card& card, Dice& dice) {
    std::vector<Case> rows;
    for (const auto& shape : shapes) {
      for (const SamplingParams& params : cuts) {
        Case& row = rows.emplace_back(Case{{}, params, {0}, 1});
        for (int token = 0; token < kWidth; ++token) row.logits.push_back(shape(token));
        row.params.seed = dice.between(0, 1 << 30);
        row.params.logprobs = kMostListed;
        if (dice.coin()) add_edits(row, dice);
      }
    }
    check_against_host(card, rows, {2, 5});
  });
}

// The second survey takes a launch, so one block is left to finish the sample.
TEST(SampleKernel, LiftsBansThatLeaveNoToken) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    std::vector<Case> rows;
    for (int seed = 0; seed < 12; ++seed) {
      Case& row = rows.emplace_back(Case{std::vector(200, -INFINITY), {.top_p = 0.8F, .seed = seed}, {0}, 1});
      row.params.top_k = seed % 2 * 3;
      row.params.logprobs = 2;
      row.params.min_tokens = 1;
      row.params.stop_token_ids = {3, 70, 71, 150, 199};
      for (const TokenId token : row.params.stop_token_ids) row.logits[token] = dice.real(-1, 1);
    }
    check_against_host(card, rows, {3});
  });
}

// The next step looks the token up before the host has seen it.
TEST(SampleKernel, GivesATokenOfTheVocabularyWhateverTheLogits) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    const int width = dice.one_of({3, 1100});
    std::vector<Case> rows;
    for (const float odd : {NAN, -NAN, INFINITY, -INFINITY}) {
      for (const int count : {1, width / 2, 20 * width}) {
        Case& row = rows.emplace_back(random_case(width, dice));
        for (int i = 0; i < count; ++i) row.logits[dice.between(0, width - 1)] = odd;
        row.params.logprobs = 3;
        row.scored.reset();
      }
    }
    const std::vector<Sampled> sampled = draw_on(card, rows, {dice.between(2, 5)});
    const Range vocabulary{0, width};
    for (size_t row = 0; row < sampled.size(); ++row) {
      EXPECT_TRUE(vocabulary.contains(sampled[row].token)) << row << " gives " << sampled[row].token;
      // That is how an overflow in the model comes to light.
      if (std::ranges::any_of(rows[row].logits, [](float logit) { return !(logit < INFINITY); })) {
        EXPECT_TRUE(std::isnan(sampled[row].logprob)) << row;
      }
      for (int i = 0; i < 3; ++i) {
        EXPECT_TRUE(vocabulary.contains(sampled[row].likeliest[i].token)) << row << " at rank " << i + 1;
      }
    }
  });
}

}  // namespace
}  // namespace tenon::gpu::test
