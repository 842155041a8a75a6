#pragma once

#include "backend/host/operands.h"

namespace tenon::host {

// The numeric rules of op::Route, which the host's back ends share.
struct RouteOperands {
  RowsView logits;
  Routing routing;
  const float* choice_bias = nullptr;
  const float* expert_scales = nullptr;
  RoutesView routes;
};

// Fills some tokens' shares, and leaves their experts in their places.
void choose_experts(const RouteOperands& operands, Range tokens);
// Once that is done for all of them, fills the rest of the routes.
void group_by_expert(const RoutesView& routes);

}  // namespace tenon::host
