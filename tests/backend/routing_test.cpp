#include "backend/host/routing.h"
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <cmath>
#include <limits>
#include <set>
#include <vector>
#include "support/dice.h"

namespace tenon {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

struct Choices {
  std::vector<int> experts;
  std::vector<float> shares;
  std::vector<int> places;
  std::vector<int> starts;
  std::vector<int> sources;
};

Choices route_tokens(std::vector<float> logits, const Routing& routing, const float* choice_bias = nullptr) {
  const int tokens = static_cast<int>(logits.size()) / routing.experts;
  const auto rows = static_cast<size_t>(tokens) * routing.top_k;
  Choices choices{{},
                  std::vector<float>(rows),
                  std::vector<int>(rows),
                  std::vector<int>(routing.experts + 1),
                  std::vector<int>(rows)};
  const RoutesView routes{routing.experts,
                          routing.top_k,
                          choices.places.data(),
                          {choices.shares.data(), static_cast<size_t>(routing.top_k), tokens, routing.top_k},
                          choices.starts.data(),
                          choices.sources.data()};
  host::choose_experts({{logits.data(), static_cast<size_t>(routing.experts), tokens, routing.experts},
                        routing,
                        choice_bias,
                        nullptr,
                        routes},
                       {0, tokens});
  choices.experts = choices.places;
  host::group_by_expert(routes);
  return choices;
}

TEST(Routing, TiesGoToTheLowerIndex) {
  EXPECT_THAT(route_tokens({-0.0F, 1, 0, -1, 0}, {5, 2}).experts, ElementsAre(0, 1));
  EXPECT_THAT(
      route_tokens({1, 1, 1, 1, 1, 1}, {.experts = 6, .top_k = 3, .groups = 3, .top_groups = 2}).experts,
      ElementsAre(0, 1, 2));
}

TEST(Routing, TheBiasDecidesTheChoiceAndNotTheShares) {
  const std::vector<float> bias{0, 0, 9};
  const Choices choices = route_tokens({2, 1, 0}, {3, 2, Routing::Score::kSigmoid, false, 2}, bias.data());
  EXPECT_THAT(choices.experts, ElementsAre(0, 2));
  EXPECT_THAT(choices.shares, ElementsAre(FloatNear(2 / (1 + std::exp(-2.0F)), 1e-6F), 1));
}

TEST(Routing, AnyLogitsGiveDistinctExpertsInGroupedRows) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (int seed = 0; seed < 300; ++seed) {
    testing::Dice dice(seed);
    const Routing routing = *dice.toy_with_experts().routing;
    std::vector<float> logits(static_cast<size_t>(routing.experts) * dice.between(1, 9));
    for (float& logit : logits)
      logit = dice.one_of({dice.real(-9, 9), 0.0F, NAN, -NAN, kInfinity, -kInfinity});
    const auto [experts, shares, places, starts, sources] = route_tokens(logits, routing);
    ASSERT_EQ(std::set(places.begin(), places.end()).size(), places.size());
    for (int i = 0; i < std::ssize(places); ++i) {
      ASSERT_TRUE(i % routing.top_k == 0 || experts[i - 1] < experts[i]) << seed;
      ASSERT_TRUE((Range{starts.at(experts[i]), starts.at(experts[i] + 1)}).contains(places[i])) << seed;
      ASSERT_EQ(sources[places[i]], i / routing.top_k);
    }
  }
}

}  // namespace

}  // namespace tenon
