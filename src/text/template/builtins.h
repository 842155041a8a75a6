#pragma once

#include <array>
#include <optional>

#include "text/template/heap.h"

// Filters, tests, methods and global functions: how they are called, and how they are found.
namespace tenon::jinja {

// An argument that may have been left out.
class Argument {
 public:
  Argument() = default;
  explicit Argument(Value value) : value_(value) {}

  bool passed() const { return value_.has_value(); }
  // Passed, and not None.
  bool given() const { return value_ && !value_->is(Kind::kNone); }

  // None if it was left out.
  Value operator*() const { return value_or(Value::none()); }
  Value value_or(Value fallback) const { return value_.value_or(fallback); }
  bool flag() const { return value_ && value_->truthy(); }
  int64_t integer(int64_t fallback = 0) const { return given() ? value_->expect_integer() : fallback; }
  std::string_view text() const { return (**this).expect_string(); }
  std::optional<std::string_view> optional_text() const {
    return given() ? std::optional(text()) : std::nullopt;
  }

 private:
  std::optional<Value> value_;
};

struct Call {
  // Matches the arguments to `names`, of which the first `required` must be passed.
  template <typename... Names>
  std::array<Argument, sizeof...(Names)> parameters(size_t required, Names... names) const {
    std::array<Argument, sizeof...(Names)> arguments;
    match(std::array<std::string_view, sizeof...(Names)>{names...}, required, arguments);
    return arguments;
  }
  void no_parameters() const { match({}, 0, {}); }
  void match(std::span<const std::string_view> names, size_t required, std::span<Argument> arguments) const;

  Heap& heap;
  std::string_view name;
  Value self;  // What a filter, test or method is applied to.
  Items positional;
  std::span<const Entry> keywords;
};

struct Builtin {
  Value operator()(Heap& heap, Value self, Items positional, std::span<const Entry> keywords) const {
    return function({heap, name, self, positional, keywords});
  }

  std::string_view name;
  Value (*function)(const Call&);
};

// What a Kind::kFunction points to.
struct BoundFunction {
  const Builtin* builtin;
  Value self;
};

Value bind(Heap& heap, const Builtin& builtin, Value self);

// Null if there is none of that name.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_global(std::string_view name);
const Builtin* find_method(Value object, std::string_view name);
// A method that the sandbox hides because it would change a list or dict.
bool is_mutator(Value object, std::string_view name);
std::string not_supported(std::string_view what, std::string_view name);

// The tables, each defined in the file of its name.
using Builtins = std::span<const Builtin>;
Builtins text_filters();
Builtins value_filters();
Builtins sequence_filters();
Builtins value_tests();
Builtins global_functions();
Builtins string_methods();
// In collection_methods.cpp.
Builtins dict_methods();
Builtins list_methods();
Builtins loop_methods();

}  // namespace tenon::jinja
