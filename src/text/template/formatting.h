#pragma once

#include "text/template/builtins.h"

namespace tenon::jinja {

// Python's `pattern % arguments`.
Value format_percent(Heap& heap, std::string_view pattern, Value arguments);
// Python's str.format, as a method.
Value format_braces(const Call& call);

}  // namespace tenon::jinja
