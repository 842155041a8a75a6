#pragma once

#include <span>
#include <vector>
#include "engine/request.h"
#include "engine/schedule/scheduled_step.h"
#include "models/pooling.h"

namespace tenon {

// Adds one of a step's sequences to the lists that a model which pools reads. They go in order.
void list_pooling_inputs(const Pooling& pooling, const PoolingParams& params, int sequence, Step& step);

// Appends what the head has made of a logit row. False if that is not finite.
bool append_pooled(const Pooling& pooling, std::span<const float> row, std::vector<float>& pooled);

}  // namespace tenon
