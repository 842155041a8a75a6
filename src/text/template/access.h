#pragma once

#include "text/template/heap.h"

// Looking inside values.
namespace tenon::jinja {

// `object.name` prefers a method to a key of that name; `object[key]` prefers the key. Both give an
// undefined value if there is neither.
Value get_attribute(Heap& heap, Value object, std::string_view name);
Value get_item(Heap& heap, Value object, Value key);
// As get_attribute, but never a key.
Value get_member(Heap& heap, Value object, std::string_view name);
// A filter's `attribute` argument: an index, or keys with dots between. None is the object itself.
// A `fallback` other than None stands in for whatever is undefined on the way.
Value get_path(Heap& heap, Value object, Value path, Value fallback = Value::none());
Value get_slice(Heap& heap, Value object, Value start, Value stop, Value step);

bool is_iterable(Value value);
// What a loop over the value visits. This uses a generator up.
Items iterate(Heap& heap, Value value);
int64_t length(Heap& heap, Value value);
// Key and value pairs.
Values dict_items(Heap& heap, Value dict);

}  // namespace tenon::jinja
