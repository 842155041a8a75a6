#include "text/template/loop.h"

namespace tenon::jinja {

bool Loop::has(size_t position) {
  while (position >= items.size() && !untested.empty()) {
    const Value item = untested.front();
    untested = untested.subspan(1);
    if (!(*condition)(item)) continue;
    accepted.push_back(item);
    items = accepted;
  }
  return position < items.size();
}

size_t Loop::length() {
  has(SIZE_MAX);
  return items.size();
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return Value::count(index);
  if (name == "index") return Value::count(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!has(index + 1));
  if (name == "length") return Value::count(length());
  if (name == "revindex") return Value::count(length() - index);
  if (name == "revindex0") return Value::count(length() - index - 1);
  if (name == "depth0") return Value::count(depth);
  if (name == "depth") return Value::count(depth + 1);
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && has(index + 1)) return items[index + 1];
  return Value::undefined(name);
}

}  // namespace tenon::jinja
