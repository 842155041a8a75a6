#include <cmath>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/numbers.h"
#include "text/template/operators.h"
#include "text/template/template_error.h"

namespace tenon::jinja {
namespace {

Value with_default(const Call& call) {
  const auto [fallback, boolean] = call.parameters(0, "default_value", "boolean");
  const bool absent = call.self.is(Kind::kUndefined) || (boolean.flag() && !call.self.truthy());
  return absent ? fallback.value_or(Value::string("")) : call.self;
}

Value attribute(const Call& call) {
  const auto [name] = call.parameters(1, "name");
  return get_member(call.heap, call.self, name.text());
}

Value absolute(const Call& call) {
  call.no_parameters();
  if (std::signbit(call.self.expect_number())) return negate(call.self);
  return call.self.is(Kind::kFloat) ? call.self : truncate_number(call.self);
}

std::optional<double> as_float(const Call& call) {
  call.self.expect_defined();
  if (call.self.is_number()) return call.self.expect_number();
  return call.self.is_string() ? parse_float(call.heap, call.self.text()) : std::nullopt;
}

Value to_float(const Call& call) {
  const auto [fallback] = call.parameters(0, "default");
  const std::optional<double> number = as_float(call);
  return number ? Value::floating(*number) : fallback.value_or(Value::floating(0));
}

Value to_integer(const Call& call) {
  const auto [fallback, base] = call.parameters(0, "default", "base");
  if (call.self.is_string()) {
    if (const auto whole = parse_integer(call.heap, call.self.text(), base.integer(10))) {
      return Value::integer(*whole);
    }
  }
  const std::optional<double> number = as_float(call);
  if (!number || !std::isfinite(*number)) return fallback.value_or(Value::integer(0));
  return truncate_number(call.self.is_number() ? call.self : Value::floating(*number));
}

Value round_to(const Call& call) {
  const auto [precision, method] = call.parameters(0, "precision", "method");
  const std::string_view way = method.optional_text().value_or("common");
  if (way == "common") return round_number(call.heap, call.self, precision.integer());
  if (way != "ceil" && way != "floor") fail("the method of 'round' must be common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(precision.integer()));
  const double scaled = call.self.expect_number() * scale;
  // Adding zero turns -0.0 into 0.0, as Python's passing through an integer does.
  return Value::floating(((way == "ceil" ? std::ceil(scaled) : std::floor(scaled)) + 0.0) / scale);
}

constexpr Builtin kFilters[] = {
    {"abs", absolute},   {"attr", attribute}, {"d", with_default}, {"default", with_default},
    {"float", to_float}, {"int", to_integer}, {"round", round_to},
};

}  // namespace

Builtins value_filters() { return kFilters; }

}  // namespace tenon::jinja
