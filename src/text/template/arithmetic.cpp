#include <cmath>

#include "text/template/formatting.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"
#include "text/template/text.h"

namespace tenon::jinja {
namespace {

void check_overflow(bool overflowed) {
  if (overflowed) fail("the result does not fit a signed 64-bit integer");
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

// Division rounds down, so a remainder has the sign of the divisor.
int64_t calculate_integers(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Operator::kAdd:
      check_overflow(__builtin_add_overflow(a, b, &result));
      return result;
    case Operator::kSubtract:
      check_overflow(__builtin_sub_overflow(a, b, &result));
      return result;
    case Operator::kMultiply:
      check_overflow(__builtin_mul_overflow(a, b, &result));
      return result;
    case Operator::kPower:
      return integer_power(a, b);
    default:
      if (b == -1) return op == Operator::kModulo ? 0 : calculate_integers(Operator::kSubtract, 0, a);
      const bool rounds = a % b != 0 && (a < 0) != (b < 0);
      return op == Operator::kModulo ? a % b + (rounds ? b : 0) : a / b - (rounds ? 1 : 0);
  }
}

double calculate_floats(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd:
      return a + b;
    case Operator::kSubtract:
      return a - b;
    case Operator::kMultiply:
      return a * b;
    case Operator::kDivide:
      return a / b;
    case Operator::kPower: {
      const double power = std::pow(a, b);
      if (!std::isfinite(power) && std::isfinite(a) && std::isfinite(b)) {
        fail("{} ** {} is not a finite real number", a, b);
      }
      return power;
    }
    default:
      const double remainder = std::fmod(a, b);
      const bool rounds = remainder != 0 && (remainder < 0) != (b < 0);
      if (op == Operator::kModulo) return rounds ? remainder + b : std::copysign(remainder, b);
      const double quotient = std::round((a - remainder) / b) - (rounds ? 1 : 0);
      return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
  }
}

Value calculate_numbers(Operator op, Value left, Value right) {
  const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  if (divides && !right.truthy()) fail("division by zero");
  if (left.is(Kind::kFloat) || right.is(Kind::kFloat) || op == Operator::kDivide ||
      (op == Operator::kPower && right.expect_number() < 0)) {
    return Value::floating(calculate_floats(op, left.expect_number(), right.expect_number()));
  }
  return Value::integer(calculate_integers(op, left.expect_integer(), right.expect_integer()));
}

Value add_strings(Heap& heap, Value left, Value right) {
  if (left.kind() != right.kind()) {
    Value& plain = left.is(Kind::kString) ? left : right;
    plain = escape_html(heap, plain.text());
  }
  return Value::string(heap.concatenate(left.text(), right.text()), left.kind());
}

bool is_list_or_tuple(Value value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

bool is_repeatable(Value value) { return value.is_string() || is_list_or_tuple(value); }

Value repeat(Heap& heap, Value value, int64_t times) {
  if (value.empty()) return value;
  if (value.is_string()) {
    TextBuilder out(heap);
    out.repeat(value.text(), times);
    return out.finish(value.kind());
  }
  Values items(heap.scratch());
  for (int64_t i = 0; i < times; ++i) items.insert(items.end(), value.items().begin(), value.items().end());
  return heap.array(items, value.kind());
}

}  // namespace

Value calculate(Heap& heap, Operator op, Value left, Value right) {
  if (op == Operator::kJoin)
    return Value::string(heap.concatenate(to_text(heap, left), to_text(heap, right)));
  if (left.is_number() && right.is_number()) return calculate_numbers(op, left, right);
  if (op == Operator::kAdd && left.is_string() && right.is_string()) return add_strings(heap, left, right);
  if (op == Operator::kAdd && is_list_or_tuple(left) && left.kind() == right.kind()) {
    return Value::array(heap.concatenate(left.items(), right.items()), left.kind());
  }
  if (op == Operator::kMultiply) {
    if (is_repeatable(left) && right.is_integer()) return repeat(heap, left, right.as_integer());
    if (left.is_integer() && is_repeatable(right)) return repeat(heap, right, left.as_integer());
  }
  if (op == Operator::kModulo && left.is_string()) return format_percent(heap, left.text(), right);
  left.expect_defined();
  right.expect_defined();
  static constexpr std::string_view kSymbols[] = {"+", "-", "*", "/", "//", "%", "**"};
  fail("'{}' does not apply to '{}' and '{}'", kSymbols[static_cast<size_t>(op)], left.type_name(),
       right.type_name());
}

Value negate(Value value) {
  if (value.is(Kind::kFloat) || !value.is_number()) return Value::floating(-value.expect_number());
  return Value::integer(calculate_integers(Operator::kSubtract, 0, value.expect_integer()));
}

}  // namespace tenon::jinja
