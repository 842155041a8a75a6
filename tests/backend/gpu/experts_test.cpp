// Routes are the host's, and each routed row has the bits that a dense product with its expert's weights
// gives.

#include <fmt/core.h>

#include <numeric>

#include "backend/host/routing.h"
#include "codes.h"

namespace tenon::gpu::test {
namespace {

struct Routes {
  std::vector<int> places;
  std::vector<int> starts;
  std::vector<int> sources;
  std::vector<float> shares;

  Routes(int tokens, const Routing& routing)
      : places(size_t{1} * tokens * routing.top_k, kNone),
        starts(routing.experts + 1, kNone),
        sources(places),
        shares(places.size(), NAN) {}
};

// Many logits are equal.
class Router {
 public:
  Router(int tokens, const Routing& routing, Dice& dice)
      : tokens_(tokens), routing_(routing), logits_(size_t{1} * tokens * routing.experts) {
    for (float& logit : logits_) logit = dice.coin() ? dice.real(-4, 4) : dice.one_of({-0.0F, 0.0F, 3.5F});
    for (std::vector<float>* vector : {&bias_, &scales_}) {
      vector->resize(dice.coin() ? routing.experts : 0);
      for (float& x : *vector) x = dice.real(0.5F, 1);
    }
  }

  std::span<float> logits() { return logits_; }

  Routes on_host(int tokens) {
    Routes routes(tokens, routing_);
    const auto rows_of = [&](std::vector<float>& values, int width) {
      return RowsView{values.data(), static_cast<size_t>(width), tokens, width};
    };
    const RoutesView view{routing_.experts,     routing_.top_k,
                          routes.places.data(), rows_of(routes.shares, routing_.top_k),
                          routes.starts.data(), routes.sources.data()};
    host::choose_experts(
        {rows_of(logits_, routing_.experts), routing_, bias_.empty() ? nullptr : bias_.data(),
         scales_.empty() ? nullptr : scales_.data(), view},
        {0, tokens});
    host::group_by_expert(view);
    return routes;
  }

  // The last `padding` tokens are a graph's.
  Routes on_card(Card& card, int padding = 0) const {
    Routes routes(tokens_, routing_);
    std::vector<CachePlace> places(tokens_ - padding);
    places.resize(tokens_, {kNone});
    const Route op{.logits = {card.put(logits_), routing_.experts},
                   .rows = tokens_,
                   .routing = routing_,
                   .choice_bias = card.put(bias_),
                   .expert_scales = card.put(scales_),
                   .cache_places = padding > 0 ? card.put(places) : nullptr,
                   .chosen = card.put(routes.places),
                   .places = card.put(routes.places),
                   .shares = {card.put(routes.shares), routing_.top_k},
                   .starts = card.put(routes.starts),
                   .sources = card.put(routes.sources)};
    card.run(op);
    card.get(routes.places, op.places);
    card.get(routes.shares, op.shares.data);
    card.get(routes.starts, op.starts);
    card.get(routes.sources, op.sources);
    return routes;
  }

 private:
  int tokens_;
  Routing routing_;
  std::vector<float> logits_;
  std::vector<float> bias_;
  std::vector<float> scales_;
};

Routing random_routing(Dice& dice) {
  Routing routing{.score = dice.one_of({Routing::Score::kSoftmax, Routing::Score::kSigmoid}),
                  .normalizes = dice.coin(),
                  .scale = 1.5F,
                  .groups = dice.one_of({1, 1, 3, 5})};
  const int size = dice.one_of({2, 7, 37});
  routing.experts = routing.groups * size;
  routing.top_groups = dice.between(1, routing.groups);
  routing.top_k = dice.between(1, std::min(9, routing.top_groups * size));
  return routing;
}

void check_routes(Card& card, int tokens, int padding, const Routing& routing, Dice& dice) {
  SCOPED_TRACE(fmt::format("{} tokens, {} of {} experts", tokens, routing.top_k, routing.experts));
  Router router(tokens + padding, routing, dice);
  std::ranges::fill(router.logits().last(size_t{1} * padding * routing.experts), NAN);
  Routes expected = router.on_host(tokens);
  for (int row = tokens * routing.top_k; row < (tokens + padding) * routing.top_k; ++row) {
    expected.places.push_back(row);
    expected.sources.push_back(row / routing.top_k);
  }
  const Routes found = router.on_card(card, padding);
  ASSERT_EQ(found.places, expected.places);
  ASSERT_EQ(found.starts, expected.starts);
  ASSERT_EQ(found.sources, expected.sources);
  // The two add the same scores in other orders, and then round three times.
  const double error = 2 * (routing.experts + 3) * unit_of(DType::kF32);
  for (size_t i = 0; i < expected.shares.size(); ++i)
    ASSERT_NEAR(found.shares[i], expected.shares[i], error * expected.shares[i]);
}

TEST(ExpertKernels, RoutesAreTheHosts) {
  for_random_cases(30, [](Card& card, Dice& dice) {
    check_routes(card, dice.one_of({1, 2, 17, 32, 33, 150}), dice.one_of({0, 0, 3}), random_routing(dice),
                 dice);
  });
  for_random_cases(1, [](Card& card, Dice& dice) {
    check_routes(card, 7, 0,
                 {.experts = kMaxExperts, .top_k = kMaxExpertsPerToken, .groups = 64, .top_groups = 9}, dice);
    check_routes(card, 700, 1, {.experts = 5, .top_k = 3}, dice);
  });
}

TEST(ExpertKernels, ATokensExpertsAreDistinctWhateverItsLogits) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    const Routing routing = random_routing(dice);
    Router router(1, routing, dice);
    for (float& logit : router.logits()) logit = dice.one_of({NAN, -NAN, INFINITY, -INFINITY, logit});
    const Routes routes = router.on_card(card);
    ASSERT_EQ(routes.starts.back(), routing.top_k);
    for (int expert = 0; expert < routing.experts; ++expert)
      ASSERT_LE(routes.starts[expert + 1] - routes.starts[expert], 1);
  });
}

// Experts without rows, with a few and with several tiles.
std::vector<int> random_starts(int experts, Dice& dice) {
  std::vector<int> starts{0};
  const int busy = dice.between(0, experts - 1);
  for (int expert = 0; expert < experts; ++expert)
    starts.push_back(starts.back() + (expert == busy                  ? dice.between(193, 210)
                                      : experts > 9 && expert % 9 > 0 ? 0
                                                                      : dice.one_of({0, 1, 16, 19})));
  return starts;
}

constexpr int kPaddingRows = 3;  // after the last expert's

TEST(ExpertKernels, EveryVariantGivesARowTheBitsOfADenseProduct) {
  const std::array formats{WeightFormat{},
                           kMxFp4Format,
                           kNvFp4Format,
                           WeightFormat{},
                           WeightFormat{Code::kInt4, 64, DType::kBF16, true},
                           WeightFormat{Code::kFp8, 128, DType::kF32}};
  const std::array activations{Activation::kIdentity, Activation::kGegelu,   Activation::kIdentity,
                               Activation::kSilu,     Activation::kGeluTanh, Activation::kIdentity};
  size_t next = 0;
  for_random_cases(formats.size(), [&](Card& card, Dice& dice) {
    const WeightFormat format = formats[next % formats.size()];
    const Activation activation = activations[next % formats.size()];
    const bool gated = activation != Activation::kIdentity;
    const int experts = next++ % 3 == 0 ? 70 : 4;
    const int channels = kTile * (experts > 4 ? 3 : 9);
    const int inputs = dice.one_of({40, 150});
    const std::vector<int> starts = random_starts(experts, dice);
    const int rows = starts.back() + kPaddingRows;
    Sheet weights = Sheet::random(card, experts * channels, inputs, dice, 0.2F);
    Sheet in = Sheet::random(card, rows, inputs, dice, 2);
    std::vector<int> sources(rows);
    std::iota(sources.begin(), sources.end(), 0);
    if (gated) dice.shuffle(sources);

    Linear routed{
        .type = card.type(),
        .in = in.halves(),
        .rows = rows,
        .weight = format.is_quantized() ? put_codes(card, weights, format) : put_matrix(card, weights),
        .gated = gated,
        .bias = Sheet::random_floats(card, 1, experts * channels, dice).floats().data,
        .activation = activation,
        .limit = 0.7F,
        .timed_out = card.timed_out(),
        .channel_scales = Sheet::random_floats(card, 1, experts * channels, dice).floats().data};
    routed.weight.channels = channels;
    const Sheet blank(card, card.dtype(), rows, channels / (gated ? 2 : 1));

    Sheet expected = blank;
    const Rows dense_out = expected.halves();
    const Pick gather{
        routed.in, inputs, card.put(sources), 1, rows, 1, Sheet(card, card.dtype(), rows, inputs).halves()};
    card.run(gather);
    for (int expert = 0; expert < experts; ++expert) {
      Linear dense = routed;
      dense.in = {gather.out.row(starts[expert]), gather.out.stride};
      dense.rows = starts[expert + 1] - starts[expert];
      dense.weight.data += dense.weight.panel_offset(expert * channels / kTile);
      dense.bias += expert * channels;
      dense.channel_scales += expert * channels;
      dense.out = {dense_out.row(starts[expert]), dense_out.stride};
      card.run(dense);
    }
    expected.fetch();

    routed.experts = {experts, nullptr, gated ? gather.list : nullptr};
    const Variants variants = runtime().variants(0, routed);
    EXPECT_EQ(variants.all[variants.count - 1].wgmma, runtime().facts(0).capability == 90);
    for (const Variant& variant : variants) {
      Sheet out = blank;
      // The kernel before makes the routes, so a product that does not wait for it finds no rows.
      int* made = card.put(std::vector<int>(starts.size()));
      const Copy copy{.sources = {{{reinterpret_cast<Half*>(card.put(starts))}, 2 * (experts + 1)}},
                      .source_count = 1,
                      .rows = 1,
                      .to = {reinterpret_cast<Half*>(made)}};
      routed.experts.starts = made;
      routed.experts.gathered = Sheet(card, card.dtype(), rows, inputs).halves();
      routed.out = out.halves();
      routed.variant = variant.id;
      card.run(copy, routed);
      out.fetch();
      for (int row = 0; row < rows; ++row)
        ASSERT_EQ(out.bits(row, {0, out.width()}), expected.bits(row, {0, out.width()}))
            << variant.name << ", row " << row;
    }
  });
}

TEST(ExpertKernels, EachExpertHasItsOwnActivationOrder) {
  for_random_cases(4, [](Card& card, Dice& dice) {
    const int experts = dice.one_of({1, 5, 70});
    const std::vector<int> starts = random_starts(experts, dice);
    Sheet in = Sheet::random(card, 9, dice.between(2, 40), dice);
    std::vector<int> sources(starts.back() + kPaddingRows);
    for (int& source : sources) source = dice.between(0, in.rows() - 1);
    std::vector<float> orders;
    for (int expert = 0; expert < experts; ++expert) {
      std::vector<float> order(in.width());
      std::iota(order.begin(), order.end(), 0.0F);
      dice.shuffle(order);
      order.resize(round_up(in.width(), kTile));
      orders.insert(orders.end(), order.begin(), order.end());
    }
    Sheet out(card, card.dtype(), static_cast<int>(sources.size()), in.width());
    card.run(Reorder{in.halves(),
                     out.rows(),
                     in.width(),
                     card.put(orders),
                     out.halves(),
                     {experts, card.put(starts), card.put(sources)}});
    out.fetch();
    for (int expert = 0; expert < experts; ++expert) {
      const float* order = &orders[orders.size() / experts * expert];
      for (int row = starts[expert]; row < starts[expert + 1]; ++row) {
        for (int i = 0; i < in.width(); ++i)
          ASSERT_EQ(out.at(row, i), in.at(sources[row], static_cast<int>(order[i])));
      }
    }
  });
}

TEST(ExpertKernels, MixExperts) {
  for_random_cases(10, [](Card& card, Dice& dice) {
    const int tokens = dice.between(1, 4);
    const int top_k = dice.between(1, 6);
    const int width = dice.one_of({1, 17, 100, 4200});
    Sheet in = Sheet::random(card, tokens * top_k, width, dice);
    Sheet shares = Sheet::random_floats(card, tokens, top_k, dice);
    Sheet residual = Sheet::random(card, tokens, width, dice);
    const bool has_residual = dice.coin();
    std::vector<int> places(in.rows());
    std::iota(places.begin(), places.end(), 0);
    dice.shuffle(places);
    Sheet out(card, card.dtype(), tokens, width);
    card.run(MixExperts{card.type(), in.halves(), tokens, width, top_k, card.put(places), shares.floats(),
                        has_residual ? residual.halves() : Rows{}, out.halves()});
    out.fetch();
    for (int token = 0; token < tokens; ++token) {
      for (int i = 0; i < width; ++i) {
        Bounded sum;
        for (int k = 0; k < top_k; ++k)
          sum = sum + Bounded{shares.at(token, k)} * Bounded{in.at(places[token * top_k + k], i)};
        ASSERT_TRUE(out.holds(token, i, has_residual ? sum + Bounded{residual.at(token, i)} : sum));
      }
    }
  });
}

}  // namespace
}  // namespace tenon::gpu::test
