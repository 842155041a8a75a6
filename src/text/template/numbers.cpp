#include "text/template/numbers.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "text/template/operators.h"
#include "text/template/template_error.h"
#include "text/template/text.h"

namespace tenon::jinja {
namespace {

// Without what Python allows and from_chars does not: white space, a plus sign, underscores between digits.
std::string plain_spelling(Heap& heap, std::string_view text) {
  heap.charge(text.size());
  text = strip(heap, text, Side::kBoth);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) {
    return i < text.size() && std::isxdigit(static_cast<unsigned char>(text[i]));
  };
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || i == 0 || !is_digit_at(i - 1) || !is_digit_at(i + 1)) plain += text[i];
  }
  return plain;
}

}  // namespace

std::optional<int64_t> parse_integer(Heap& heap, std::string_view text, int64_t base) {
  std::string plain = plain_spelling(heap, text);
  const size_t start = plain.starts_with('-') ? 1 : 0;
  for (const auto& [letter, prefixed_base] : {std::pair{'b', 2}, {'o', 8}, {'x', 16}}) {
    if ((base == 0 || base == prefixed_base) && plain.size() > start + 2 && plain[start] == '0' &&
        std::tolower(static_cast<unsigned char>(plain[start + 1])) == letter) {
      plain.erase(start, 2);
      base = prefixed_base;
    }
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36) return std::nullopt;
  int64_t value = 0;
  const char* last = plain.data() + plain.size();
  const auto [end, error] = std::from_chars(plain.data(), last, value, static_cast<int>(base));
  if (end != last || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) fail("a number in a string does not fit a signed 64-bit integer");
  return value;
}

std::optional<double> parse_float(Heap& heap, std::string_view text) {
  const std::string plain = plain_spelling(heap, text);
  double value = 0;
  const char* last = plain.data() + plain.size();
  const auto [end, error] = std::from_chars(plain.data(), last, value);
  if (end != last || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc()) return value;
  const bool tiny = plain.find('-', 1) != std::string::npos;
  return std::copysign(tiny ? 0.0 : HUGE_VAL, plain.starts_with('-') ? -1.0 : 1.0);
}

Value truncate_number(Value number) {
  if (number.is(Kind::kHugeInteger)) return number;
  if (number.is_integer()) return Value::integer(number.as_integer());
  const double value = number.expect_number();
  if (!(std::abs(value) < 0x1p63)) fail("{} does not fit a signed 64-bit integer", value);
  return Value::integer(static_cast<int64_t>(value));
}

Value round_number(Heap& heap, Value number, int64_t digits) {
  // No double has digits of any weight further from the point.
  digits = std::clamp<int64_t>(digits, -308, 340);
  if (number.is_integer()) {
    const Value whole = Value::integer(number.as_integer());
    if (digits >= 0) return whole;
    const Value unit = calculate(heap, Operator::kPower, Value::integer(10), Value::integer(-digits));
    const int64_t units = calculate(heap, Operator::kFloorDivide, whole, unit).as_integer();
    const int64_t twice_left = 2 * calculate(heap, Operator::kModulo, whole, unit).as_integer();
    const bool up = twice_left > unit.as_integer() || (twice_left == unit.as_integer() && units % 2 != 0);
    return calculate(heap, Operator::kMultiply, Value::integer(units + (up ? 1 : 0)), unit);
  }
  const double value = number.expect_number();
  // Printing rounds the exact binary value, which scaling by a power of ten would not.
  if (digits >= 0) return Value::floating(*parse_float(heap, fmt::format("{:.{}f}", value, digits)));
  const double unit = std::pow(10.0, static_cast<double>(-digits));
  return Value::floating(std::nearbyint(value / unit) * unit);
}

}  // namespace tenon::jinja
