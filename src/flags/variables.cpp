#include "flags/variables.h"

#include <charconv>
#include <string>

#include "base/environment.h"
#include "base/error.h"

namespace tenon {

std::optional<double> number_variable(std::initializer_list<const char*> names, double least, double most) {
  for (const char* name : names) {
    const std::string text = first_variable({name});
    if (text.empty()) continue;
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least && value <= most) return value;
    throw UsageError("{} must be a number from {} to {}, not '{}'", name, least, most, text);
  }
  return std::nullopt;
}

}  // namespace tenon
