#pragma once

#include <optional>

#include "frontend/generation_request.h"
#include "text/tools/reasoning_parser.h"

namespace tenon {

// Where a chat request's prompt leaves the model, if there is a reasoning parser. Unless the reasoning is
// over, it also has the format of `generation` wait for its end. Throws RequestError.
std::optional<Thinking> allow_for_reasoning(const Frontend& frontend, const Field& request,
                                            GenerationRequest& generation);

}  // namespace tenon
