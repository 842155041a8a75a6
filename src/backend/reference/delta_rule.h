#pragma once

#include "backend/host/delta_rule.h"

namespace tenon::reference {

// The numeric rules for one key head of one sequence, and for its value heads.
void delta_rule(const DeltaRuleOperands& operands, int sequence, int key_head);

}  // namespace tenon::reference
