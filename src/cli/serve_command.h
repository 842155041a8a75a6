#pragma once

#include <span>
#include <string>

namespace tenon::cli {

// `tenon serve`, given the arguments after it. Returns when the server has stopped.
void run_serve(std::span<const std::string> arguments);

}  // namespace tenon::cli
