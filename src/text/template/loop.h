#pragma once

#include <functional>

#include "text/template/heap.h"

namespace tenon::jinja {

struct Closure;

// The `loop` variable. It lives in the arena, since a template may keep it after the loop has ended.
struct Loop {
  // Whether there is an item at `position`. A condition is tested no sooner than Jinja tests it, because
  // the loop's body may change what it reads.
  bool has(size_t position);
  size_t length();
  // Undefined for any other name.
  Value attribute(std::string_view name);

  Items items;  // Those known to be in the loop.
  size_t index = 0;
  size_t depth = 0;
  Value last_changed;
  const Closure* recursion = nullptr;  // Only in a recursive loop.

  // Only in a loop with a condition. `condition` is called while there are untested items.
  Items untested;
  Values accepted;
  const std::function<bool(Value)>* condition = nullptr;
};

}  // namespace tenon::jinja
