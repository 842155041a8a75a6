#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "frontend/field.h"
#include "frontend/generation_request.h"
#include "frontend/output_format.h"
#include "grammar/compiler.h"

namespace tenon {

// From response_format, structured_outputs or a guided_* field. Throws RequestError.
std::optional<OutputFormat> read_output_format(const Field& request);

// For a caller that must not block in apply_format. Null if the request has no format. Otherwise `wake` is
// called once it has finished, and the grammar is at hand for as long as the result is kept.
std::shared_ptr<grammar::Compilation> start_compiling(const Frontend& frontend,
                                                      const GenerationRequest& request,
                                                      std::function<void()> wake);

// Turns the request's format, if it has one, into its constraint, waiting for the compiler if need be. Its
// stop tokens must have been checked. Throws RequestError.
void apply_format(const Frontend& frontend, GenerationRequest& request);

}  // namespace tenon
