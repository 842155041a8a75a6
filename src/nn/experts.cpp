#include "nn/experts.h"

#include <string>
#include <utility>
#include "nn/norm.h"
#include "nn/sharding.h"

namespace tenon {
namespace {

Tensor expert_linear(const std::vector<LinearSlice>& slices, Tensor x, const Routed& routed,
                     LinearStyle style, const Epilogue& epilogue) {
  LinearWeights weights(slices, x.width, style, epilogue.gated);
  weights.matrix.experts = weights.bias.experts = routed.experts;
  Builder& builder = slices.front().scope.builder();
  const Tensor out = builder.tensor(Rows::kRouted, weights.outputs());
  if (out.width == 0) return out;
  builder.record(op::ExpertLinear{x.id, routed.routes, builder.weight(std::move(weights.matrix)),
                                  style.bias ? builder.weight(std::move(weights.bias)) : kNone,
                                  epilogue.activation, epilogue.limit, out.id});
  return out;
}

}  // namespace

Routed route(const Scope& scope, Tensor x, const RouterConfig& config) {
  Builder& builder = scope.builder();
  const int experts = config.routing.experts;
  const Tensor logits =
      small_linear({{scope, experts, {0, experts}}}, x,
                   {.role = Weight::Role::kRouter, .bias = config.bias, .element = Element::kFloat});
  const auto vector_at = [&](const std::optional<Scope>& name) {
    return name ? replicated_vector(*name, experts) : kNone;
  };
  const op::Routes routes{.places = builder.tensor(x.rows, config.routing.top_k, Element::kIndex).id,
                          .shares = builder.tensor(x.rows, config.routing.top_k, Element::kFloat).id,
                          .starts = builder.tensor(Rows::kOne, experts + 1, Element::kIndex).id,
                          .sources = builder.tensor(Rows::kRouted, 1, Element::kIndex).id};
  builder.record(op::Route{logits.id, config.routing, vector_at(config.choice_bias),
                           vector_at(config.expert_scales), routes});
  return {routes, experts};
}

Mixture routed_mlps(const Scope& scope, Tensor x, const Routed& routed, const GatedMlpConfig& config) {
  const Scope expert = scope / std::string(kEachExpert);
  const Tensor part = expert_linear(gate_and_up(expert, config), x, routed, config.style,
                                    {.activation = config.activation, .limit = config.limit, .gated = true});
  const Tensor hidden = gather(scope, part, config.width);
  const LinearSlice down{expert / config.down, x.width, own_channels(scope, x.width)};
  return {scope, expert_linear({down}, hidden, routed, config.style, {}), routed.routes, x.width};
}

Tensor Mixture::value() const { return Tensor() + *this; }

Tensor operator+(Tensor residual, const Mixture& mixture) {
  const auto& [scope, part, routes, width] = mixture;
  const Tensor out = scope.builder().tensor(Rows::kTokens, part.width);
  if (out.width > 0)
    scope.builder().record(
        op::MixExperts{part.id, routes, residual.id, own_channels(scope, width).begin, out.id});
  return gather(scope, out, width);
}

}  // namespace tenon
