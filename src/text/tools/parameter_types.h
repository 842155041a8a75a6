#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include "base/json.h"

namespace tenon {

// A set of JSON's types.
using JsonTypes = uint8_t;

namespace json_type {
constexpr JsonTypes kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32,
                    kObject = 64;
constexpr JsonTypes kAny = 127;
}  // namespace json_type

// What a tool's schema lets each of its arguments be, as far as that shows without looking at values.
struct ParameterTypes {
  // Takes time linear in the schema, and takes whatever it does not understand to allow any type.
  static ParameterTypes of(const Json& schema);

  JsonTypes operator[](std::string_view key) const {
    const auto found = listed.find(key);
    return found != listed.end() ? found->second : others;
  }

  std::map<std::string, JsonTypes, std::less<>> listed;
  JsonTypes others = json_type::kAny;
};

}  // namespace tenon
