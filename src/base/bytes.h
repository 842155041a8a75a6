#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace tenon {

constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kGiB = uint64_t{1} << 30;

inline std::string format_bytes(uint64_t bytes) {
  const bool large = bytes >= kGiB;
  return fmt::format("{:.2f} {}", static_cast<double>(bytes) / static_cast<double>(large ? kGiB : kMiB),
                     large ? "GiB" : "MiB");
}

}  // namespace tenon
