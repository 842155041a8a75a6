#include "backend/host/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include "backend/routing_rules.h"

namespace tenon::host {
namespace {

using numeric::index_of;
using numeric::route_key;
using Key = numeric::RouteKey;

// Without branches on the data, which no predictor would learn.
void choose_best(std::span<const Key> keys, std::span<int> chosen) {
  Key ceiling = ~Key{0};
  for (int& index : chosen) {
    Key best = 0;
    for (const Key key : keys) best = std::max(best, key <= ceiling ? key : 0);
    index = index_of(best);
    ceiling = best - 1;
  }
}

void drop_worse_groups(const Routing& routing, std::span<const float> scores, std::span<Key> keys) {
  const size_t size = routing.experts / routing.groups;
  std::array<Key, kMaxExperts> ratings;
  for (int group = 0; group < routing.groups; ++group) {
    std::array<int, 2> best{};
    choose_best(keys.subspan(size * group, size), best);
    ratings[group] = route_key(scores[best[0]] + scores[best[1]], group);
  }
  const std::span all = std::span(ratings).first(routing.groups);
  std::ranges::nth_element(all, all.begin() + routing.top_groups, std::greater());
  for (const Key rating : all.subspan(routing.top_groups))
    std::ranges::fill(keys.subspan(size * index_of(rating), size), 0);
}

void choose(const RouteOperands& operands, std::span<const float> logits, std::span<int> chosen) {
  const Routing& routing = operands.routing;
  std::array<float, kMaxExperts> scores;
  std::array<Key, kMaxExperts> keys;
  for (int expert = 0; expert < routing.experts; ++expert) {
    scores[expert] = numeric::choice_score(routing, logits[expert]);
    if (operands.choice_bias != nullptr) scores[expert] += operands.choice_bias[expert];
    keys[expert] = route_key(scores[expert], expert);
  }
  if (routing.top_groups < routing.groups) drop_worse_groups(routing, scores, keys);
  choose_best(std::span(keys).first(routing.experts), chosen);
}

}  // namespace

void choose_experts(const RouteOperands& operands, Range tokens) {
  const Routing& routing = operands.routing;
  const bool is_softmax = routing.score == Routing::Score::kSoftmax;
  for (int token = tokens.begin; token < tokens.end; ++token) {
    const std::span<const float> logits = operands.logits[token];
    const std::span<int> chosen = operands.routes.places_of(token);
    const std::span<float> shares = operands.routes.shares[token];
    choose(operands, logits, chosen);
    const float top = logits[chosen.front()];
    std::ranges::sort(chosen);

    const auto score_of = [&](float logit) { return numeric::share_score(routing, logit, top); };
    std::ranges::transform(chosen, shares.begin(), [&](int expert) { return score_of(logits[expert]); });
    float total = 1;
    if (routing.normalizes) {
      total = std::accumulate(shares.begin(), shares.end(), numeric::kLeastScoreSum);
    } else if (is_softmax) {
      total = std::accumulate(logits.begin(), logits.end(), 0.0F,
                              [&](float sum, float logit) { return sum + score_of(logit); });
    }
    for (int i = 0; i < routing.top_k; ++i) {
      shares[i] = shares[i] / total * routing.scale;
      if (operands.expert_scales != nullptr) shares[i] *= operands.expert_scales[chosen[i]];
    }
  }
}

void group_by_expert(const RoutesView& routes) {
  const std::span places(routes.places, static_cast<size_t>(routes.shares.rows) * routes.top_k);
  const std::span starts(routes.starts, routes.experts + 1);
  std::ranges::fill(starts, 0);
  for (const int expert : places) ++starts[expert];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  // Backwards, so that each expert's end moves to its start.
  for (int token = routes.shares.rows - 1; token >= 0; --token) {
    for (int& place : routes.places_of(token)) {
      place = --starts[place];
      routes.sources[place] = token;
    }
  }
}

}  // namespace tenon::host
