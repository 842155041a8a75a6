#pragma once

#include "text/template/heap.h"

namespace tenon::jinja {

// Python's str() and repr(). They fail on a value that Python would print with its address.
std::string_view to_text(Heap& heap, Value value);
void write_text(TextBuilder& out, Value value);
void write_repr(TextBuilder& out, Value value);

}  // namespace tenon::jinja
