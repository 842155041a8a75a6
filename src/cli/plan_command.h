#pragma once

#include <span>
#include <string>

namespace tenon::cli {

// `tenon plan`, given the arguments after it. Returns false if the model does not fit.
bool run_plan(std::span<const std::string> arguments);

}  // namespace tenon::cli
