#include "text/template/value.h"

#include <iterator>

#include "text/template/template_error.h"

namespace tenon::jinja {

int64_t Value::expect_integer() const {
  if (is(Kind::kHugeInteger))
    fail("{} does not fit a signed 64-bit integer", static_cast<uint64_t>(integer_));
  if (!is_integer()) reject("an integer");
  return integer_;
}

double Value::expect_number() const {
  if (is(Kind::kFloat)) return float_;
  if (is(Kind::kHugeInteger)) return static_cast<double>(static_cast<uint64_t>(integer_));
  if (!is_integer()) reject("a number");
  return static_cast<double>(integer_);
}

std::string_view Value::expect_string() const {
  if (!is_string()) reject("a string");
  return text();
}

void Value::expect_defined() const {
  if (!is(Kind::kUndefined)) return;
  if (empty()) fail("a value is undefined");
  fail("'{}' is undefined", text());
}

void Value::reject(std::string_view wanted) const {
  expect_defined();
  fail("expected {}, not '{}'", wanted, type_name());
}

bool Value::same_as(Value other) const {
  if (kind_ != other.kind_ || is(Kind::kUndefined)) return false;
  if (is(Kind::kFloat)) return float_ == other.float_;
  if (is(Kind::kNone) || is_number()) return integer_ == other.integer_;
  return pointer_ == other.pointer_ && size_ == other.size_;
}

bool Value::truthy() const {
  if (is(Kind::kFloat)) return float_ != 0;
  if (is_number()) return integer_ != 0;
  if (is_sized()) return size_ != 0;
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {
      "Undefined", "NoneType",  "bool",      "int",         "float",     "int",         "str",
      "Markup",    "list",      "tuple",     "range",       "dict_keys", "dict_values", "dict_items",
      "dict",      "generator", "Namespace", "LoopContext", "function",  "Macro"};
  static_assert(std::size(kNames) == static_cast<size_t>(Kind::kMacro) + 1);
  return kNames[static_cast<size_t>(kind_)];
}

}  // namespace tenon::jinja
