#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/printing.h"

namespace tenon::jinja {
namespace {

template <bool (*kHolds)(Value)>
Value check(const Call& call) {
  call.no_parameters();
  return Value::boolean(kHolds(call.self));
}

template <Kind... kKinds>
bool is_any(Value value) {
  return (value.is(kKinds) || ...);
}

template <bool kExpected>
bool is_boolean(Value value) {
  return value.same_as(Value::boolean(kExpected));
}

bool is_defined(Value value) { return !value.is(Kind::kUndefined); }

bool is_number(Value value) { return value.is_number(); }

// Whatever has a length and takes an index, which Jinja's undefined value claims to.
bool is_sequence(Value value) {
  return value.is_string() || value.is_indexable_array() || is_any<Kind::kDict, Kind::kUndefined>(value);
}

template <Operator kOperator>
Value compares(const Call& call) {
  const auto [other] = call.parameters(1, kOperator == Operator::kIn ? "seq" : "other");
  return Value::boolean(compare(call.heap, kOperator, call.self, *other));
}

Value same_as(const Call& call) {
  const auto [other] = call.parameters(1, "other");
  return Value::boolean(call.self.same_as(*other));
}

Value has_remainder(const Call& call, Value divisor, int64_t remainder) {
  return Value::boolean(equal(call.heap, calculate(call.heap, Operator::kModulo, call.self, divisor),
                              Value::integer(remainder)));
}

template <int64_t kRemainder>
Value has_parity(const Call& call) {
  call.no_parameters();
  return has_remainder(call, Value::integer(2), kRemainder);
}

Value divisible_by(const Call& call) {
  const auto [divisor] = call.parameters(1, "num");
  return has_remainder(call, *divisor, 0);
}

template <bool kUpper>
Value has_case(const Call& call) {
  const Value text = Value::string(to_text(call.heap, call.self));
  return (*find_method(text, kUpper ? "isupper" : "islower"))(call.heap, text, call.positional,
                                                              call.keywords);
}

bool names_filter(Value name) { return name.is_string() && find_filter(name.text()); }

bool names_test(Value name) { return name.is_string() && find_test(name.text()); }

constexpr Builtin kTests[] = {
    {"equalto", compares<Operator::kEqual>},
    {"eq", compares<Operator::kEqual>},
    {"==", compares<Operator::kEqual>},
    {"ne", compares<Operator::kNotEqual>},
    {"!=", compares<Operator::kNotEqual>},
    {"lessthan", compares<Operator::kLess>},
    {"lt", compares<Operator::kLess>},
    {"<", compares<Operator::kLess>},
    {"le", compares<Operator::kLessOrEqual>},
    {"<=", compares<Operator::kLessOrEqual>},
    {"greaterthan", compares<Operator::kGreater>},
    {"gt", compares<Operator::kGreater>},
    {">", compares<Operator::kGreater>},
    {"ge", compares<Operator::kGreaterOrEqual>},
    {">=", compares<Operator::kGreaterOrEqual>},
    {"in", compares<Operator::kIn>},
    {"sameas", same_as},
    {"defined", check<is_defined>},
    {"undefined", check<is_any<Kind::kUndefined>>},
    {"none", check<is_any<Kind::kNone>>},
    {"boolean", check<is_any<Kind::kBoolean>>},
    {"true", check<is_boolean<true>>},
    {"false", check<is_boolean<false>>},
    {"integer", check<is_any<Kind::kInteger, Kind::kHugeInteger>>},
    {"float", check<is_any<Kind::kFloat>>},
    {"number", check<is_number>},
    {"string", check<is_any<Kind::kString, Kind::kMarkup>>},
    {"escaped", check<is_any<Kind::kMarkup>>},
    {"mapping", check<is_any<Kind::kDict>>},
    {"sequence", check<is_sequence>},
    {"iterable", check<is_iterable>},
    {"callable", check<is_any<Kind::kFunction, Kind::kMacro, Kind::kLoop, Kind::kUndefined>>},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby", divisible_by},
    {"lower", has_case<false>},
    {"upper", has_case<true>},
    {"filter", check<names_filter>},
    {"test", check<names_test>},
};

}  // namespace

Builtins value_tests() { return kTests; }

}  // namespace tenon::jinja
