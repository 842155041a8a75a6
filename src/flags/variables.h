#pragma once

#include <initializer_list>
#include <optional>

namespace tenon {

// The first of these environment variables that is set and not empty. Throws UsageError unless it is a number
// in the range.
std::optional<double> number_variable(std::initializer_list<const char*> names, double least, double most);

}  // namespace tenon
