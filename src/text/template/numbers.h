#pragma once

#include <optional>

#include "text/template/heap.h"

// Python's int(), float() and round().
namespace tenon::jinja {

// Empty if the text is not a number.
std::optional<int64_t> parse_integer(Heap& heap, std::string_view text, int64_t base);
std::optional<double> parse_float(Heap& heap, std::string_view text);

// Towards zero. Fails if the result does not fit.
Value truncate_number(Value number);
// Halves go to the even neighbour. An integer stays an integer.
Value round_number(Heap& heap, Value number, int64_t digits);

}  // namespace tenon::jinja
