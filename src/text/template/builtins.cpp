#include "text/template/builtins.h"

#include <algorithm>

#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

const Builtin* find_in(Builtins table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace

void Call::match(std::span<const std::string_view> names, size_t required,
                 std::span<Argument> arguments) const {
  if (positional.size() > names.size()) {
    fail("'{}' takes at most {} arguments, not {}", name, names.size(), positional.size());
  }
  for (size_t i = 0; i < positional.size(); ++i) arguments[i] = Argument(positional[i]);
  for (const Entry& keyword : keywords) {
    const size_t index = std::ranges::find(names, keyword.key.text()) - names.begin();
    if (index == names.size()) fail("'{}' has no parameter '{}'", name, keyword.key.text());
    if (arguments[index].passed()) fail("'{}' is given '{}' twice", name, names[index]);
    arguments[index] = Argument(keyword.value);
  }
  for (size_t i = 0; i < required; ++i) {
    if (!arguments[i].passed()) fail("'{}' needs the argument '{}'", name, names[i]);
  }
}

Value bind(Heap& heap, const Builtin& builtin, Value self) {
  return Value::object(Kind::kFunction, &heap.keep(BoundFunction{&builtin, self}));
}

const Builtin* find_filter(std::string_view name) {
  for (const Builtins table : {text_filters(), value_filters(), sequence_filters()}) {
    if (const Builtin* found = find_in(table, name)) return found;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_in(value_tests(), name); }

const Builtin* find_global(std::string_view name) { return find_in(global_functions(), name); }

const Builtin* find_method(Value object, std::string_view name) {
  if (object.is_string()) return find_in(string_methods(), name);
  if (object.is(Kind::kDict)) return find_in(dict_methods(), name);
  if (object.is_indexable_array()) return find_in(list_methods(), name);
  if (object.is(Kind::kLoop)) return find_in(loop_methods(), name);
  return nullptr;
}

bool is_mutator(Value object, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem", "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append", "clear",  "extend",  "insert",
                                                 "pop",    "remove", "reverse", "sort"};
  return (object.is(Kind::kDict) && std::ranges::count(kOfDict, name) > 0) ||
         (object.is(Kind::kList) && std::ranges::count(kOfList, name) > 0);
}

std::string not_supported(std::string_view what, std::string_view name) {
  return fmt::format("the {} '{}' is not supported", what, name);
}

}  // namespace tenon::jinja
