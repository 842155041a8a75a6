#pragma once

#include <cstdint>
#include <string_view>

namespace tenon::grammar {

// Where text stands within a character. After four first bytes, the second has a narrower range than usual.
enum class Utf8Place : uint8_t {
  kBetween,
  kOneLeft,
  kTwoLeft,
  kThreeLeft,
  kAfterE0,
  kAfterED,
  kAfterF0,
  kAfterF4,
  kInvalid
};

Utf8Place place_after(Utf8Place place, std::string_view bytes);

}  // namespace tenon::grammar
