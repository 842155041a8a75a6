#pragma once

#include <optional>

#include "frontend/generation_request.h"
#include "text/tools/reasoning_parser.h"

namespace tenon {

// Where a chat request's prompt leaves the model, if there is a reasoning parser. Throws RequestError.
std::optional<Thinking> thinking_after_prompt(const Frontend& frontend, const Field& request,
                                              const GenerationRequest& generation);

}  // namespace tenon
