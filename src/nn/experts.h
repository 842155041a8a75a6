#pragma once

#include <optional>
#include "nn/mlp.h"

namespace tenon {

struct RouterConfig {
  Routing routing;
  bool bias = false;
  // The vectors beside the router's weight, if it has them; see op::Route.
  std::optional<Scope> choice_bias;
  std::optional<Scope> expert_scales;
};

// Where a step's tokens go.
struct Routed {
  op::Routes routes;
  int experts = 0;
};

// Every rank has all of the router at `scope`, and so arrives at the same routes.
Routed route(const Scope& scope, Tensor x, const RouterConfig& config);

// The outputs of each token's experts, which are mixed when they are added to the residual stream.
struct [[nodiscard]] Mixture {
  Scope scope;
  Tensor part;  // this rank's channels of the routed rows
  op::Routes routes;
  int width = 0;

  Tensor value() const;
};

Tensor operator+(Tensor residual, const Mixture& mixture);

// The gated MLPs scope.0, scope.1 and so on. Every rank holds a slice of every one, so the load is even and
// exchanges have one size, whatever the routing.
Mixture routed_mlps(const Scope& scope, Tensor x, const Routed& routed, const GatedMlpConfig& config);

}  // namespace tenon
