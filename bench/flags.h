#pragma once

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

}  // namespace tenon::bench
