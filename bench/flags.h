#pragma once

#include <fmt/core.h>
#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <string_view>

namespace tenon::bench {

// The word after `name` on the command line. The benchmark's driver is these programs' only caller.
inline std::string flag(std::span<char*> arguments, std::string_view name, const std::string& fallback) {
  for (size_t i = 1; i + 1 < arguments.size(); ++i) {
    if (arguments[i] == name) return arguments[i + 1];
  }
  return fallback;
}

// A whole main(), which reports what `run` throws.
inline int run_program(void (*run)(std::span<char*> arguments), int argc, char** argv) {
  try {
    run({argv, static_cast<size_t>(argc)});
    return 0;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    fmt::print(stderr, "{}: {}\n", argv[0], error.what());
    return 1;
  }
}

}  // namespace tenon::bench
