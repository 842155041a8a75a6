#include <algorithm>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/loop.h"
#include "text/template/operators.h"
#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

// Nothing can change a list or dict, so it serves as its own copy.
Value copy(const Call& call) {
  call.no_parameters();
  return call.self;
}

Value get(const Call& call) {
  const auto [key, fallback] = call.parameters(1, "key", "default");
  const Value* found = find_key(call.heap, call.self.entries(), expect_key(*key));
  return found ? *found : *fallback;
}

Value keys(const Call& call) {
  call.no_parameters();
  return Value::array(iterate(call.heap, call.self), Kind::kDictKeys);
}

Value values(const Call& call) {
  call.no_parameters();
  Values result(call.heap.scratch());
  for (const Entry& entry : call.self.entries()) result.push_back(entry.value);
  return call.heap.array(result, Kind::kDictValues);
}

Value items(const Call& call) {
  call.no_parameters();
  return call.heap.array(dict_items(call.heap, call.self), Kind::kDictItems);
}

auto equal_to_argument(const Call& call) {
  return [&call, wanted = *call.parameters(1, "value")[0]](Value item) {
    return equal(call.heap, item, wanted);
  };
}

Value count(const Call& call) {
  return Value::integer(std::ranges::count_if(call.self.items(), equal_to_argument(call)));
}

Value index_of(const Call& call) {
  const Items all = call.self.items();
  const auto found = std::ranges::find_if(all, equal_to_argument(call));
  if (found == all.end()) fail("'index' did not find the value");
  return Value::integer(found - all.begin());
}

Value cycle(const Call& call) {
  if (call.positional.empty()) fail("'cycle' needs something to cycle through");
  return call.positional[call.self.as<Loop>().index % call.positional.size()];
}

Value changed(const Call& call) {
  Value& last = call.self.as<Loop>().last_changed;
  if (equal(call.heap, last, Value::array(call.positional))) return Value::boolean(false);
  last = call.heap.array(call.positional);
  return Value::boolean(true);
}

constexpr Builtin kOfDict[] = {
    {"get", get}, {"items", items}, {"keys", keys}, {"values", values}, {"copy", copy}};
constexpr Builtin kOfList[] = {{"count", count}, {"index", index_of}, {"copy", copy}};
constexpr Builtin kOfLoop[] = {{"cycle", cycle}, {"changed", changed}};

}  // namespace

Builtins dict_methods() { return kOfDict; }

Builtins list_methods() { return kOfList; }

Builtins loop_methods() { return kOfLoop; }

}  // namespace tenon::jinja
