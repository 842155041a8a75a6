#include "text/template/formatting.h"

#include <algorithm>
#include <cmath>

#include "text/template/access.h"
#include "text/template/numbers.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"
#include "text/template/text.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

constexpr int64_t kMaxPrecision = 100;

// What the two syntaxes can ask of one field.
struct Field {
  std::string_view fill = " ";
  char align = 0;  // One of "<>^", or '=' to fill between the sign and the digits.
  char sign = 0;
  int64_t width = 0;
  bool grouped = false;
  int64_t precision = -1;
  char type = 0;
};

bool is_one_of(char c, std::string_view set) { return set.find(c) != kNotFound; }

// The first character if it is in `set`, or 0.
char take_one_of(std::string_view& text, std::string_view set) {
  if (text.empty() || !is_one_of(text[0], set)) return 0;
  const char c = text[0];
  text.remove_prefix(1);
  return c;
}

int64_t take_count(std::string_view& text) {
  int64_t count = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    count = std::min<int64_t>(count * 10 + (digit - '0'), kMaxTextBytes + 1);
  }
  return count;
}

// Removes the text up to `closing`, and that too.
std::string_view take_until(std::string_view& text, char closing) {
  const size_t end = text.find(closing);
  if (end == kNotFound) fail("the format lacks a '{}'", closing);
  const std::string_view inside = text.substr(0, end);
  text.remove_prefix(end + 1);
  return inside;
}

std::string number_text(Heap& heap, Value value, const Field& field) {
  if (field.precision > kMaxPrecision) fail("a number's precision is limited to {}", kMaxPrecision);
  if (is_one_of(field.type, "dboxX")) {
    return fmt::format(fmt::runtime(std::string("{:") + field.type + "}"), value.expect_integer());
  }
  const int64_t precision = field.precision < 0 ? 6 : field.precision;
  if (field.type == '%') return fmt::format("{:.{}f}%", value.expect_number() * 100, precision);
  if (is_one_of(field.type, "eEfFgG")) {
    return fmt::format(fmt::runtime(std::string("{:.{}") + field.type + "}"), value.expect_number(),
                       precision);
  }
  if (field.type != 0 || field.precision >= 0) fail("this format is not supported for a number");
  return std::string(to_text(heap, value.is_integer() ? Value::integer(value.as_integer()) : value));
}

void write_aligned(TextBuilder& out, std::string_view sign, std::string_view text, const Field& field) {
  const int64_t margin = std::max<int64_t>(field.width - std::ssize(sign) - text_length(out.heap(), text), 0);
  const int64_t before = field.align == '<' ? 0 : margin / (field.align == '^' ? 2 : 1);
  if (field.align == '=') out << sign;
  out.repeat(field.fill, before);
  if (field.align != '=') out << sign;
  out << text;
  out.repeat(field.fill, margin - before);
}

void write_number(TextBuilder& out, Value value, const Field& field) {
  std::string digits = number_text(out.heap(), value, field);
  out.heap().charge(digits.size());
  std::string sign = is_one_of(field.sign, "+ ") ? std::string{field.sign} : "";
  if (digits.starts_with('-')) {
    sign = "-";
    digits.erase(0, 1);
  }
  if (field.grouped) {
    const size_t whole = std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (size_t at = whole; at > 3; at -= 3) digits.insert(at - 3, ",");
  }
  write_aligned(out, sign, digits, field);
}

void write_string(TextBuilder& out, std::string_view text, const Field& field) {
  if (field.precision >= 0) text = text.substr(0, byte_offset(out.heap(), text, field.precision));
  write_aligned(out, "", text, field);
}

// `conversion` is 's' or 'r'.
Value convert(Heap& heap, Value value, char conversion) {
  if (conversion == 's') return Value::string(to_text(heap, value));
  TextBuilder out(heap);
  write_repr(out, value);
  return out.finish();
}

Field take_percent_field(std::string_view& pattern) {
  Field field;
  bool zeros = false;
  while (const char flag = take_one_of(pattern, "-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '+' || (flag == ' ' && !field.sign)) field.sign = flag;
    zeros |= flag == '0';
  }
  field.width = take_count(pattern);
  if (take_one_of(pattern, ".")) field.precision = take_count(pattern);
  field.type = take_one_of(pattern, "srdioxXeEfFgG");
  if (field.type == 'i') field.type = 'd';
  if (!field.type || (is_one_of(field.type, "doxX") && field.precision >= 0)) {
    fail("the format has a '%' field that is not supported");
  }
  if (zeros && !field.align && !is_one_of(field.type, "sr")) {
    field.fill = "0";
    field.align = '=';
  }
  return field;
}

Field parse_brace_field(std::string_view spec, bool is_number) {
  Field field;
  std::string_view after_fill = spec;
  const std::string_view fill = take_first(after_fill);
  field.align = take_one_of(after_fill, "<>^=");
  const bool has_fill = field.align != 0;
  if (has_fill) {
    field.fill = fill;
    spec = after_fill;
  } else {
    field.align = take_one_of(spec, "<>^=");
  }
  field.sign = take_one_of(spec, "+- ");
  const bool zeros = take_one_of(spec, "0") != 0;
  if (zeros && !has_fill) field.fill = "0";
  if (!field.align && !is_number) field.align = '<';
  if (!field.align && zeros) field.align = '=';
  field.width = take_count(spec);
  field.grouped = !zeros && take_one_of(spec, ",");
  if (take_one_of(spec, ".")) field.precision = take_count(spec);
  field.type = take_one_of(spec, is_number ? "dboxXeEfFgG%" : "s");
  if (!spec.empty()) fail("'{}' in a format is not supported", spec);
  return field;
}

// A field's name: empty, a position or a keyword, and then any of `.name` and `[key]`.
Value find_field(const Call& call, std::string_view name, size_t& next_position) {
  const auto take_word = [&] {
    const std::string_view word = name.substr(0, name.find_first_of(".["));
    name.remove_prefix(word.size());
    return word;
  };
  const auto as_key = [](std::string_view word) {
    return !word.empty() && is_ascii_digit(word[0]) ? Value::integer(take_count(word)) : Value::string(word);
  };
  const std::string_view first = take_word();
  const Value key = first.empty() ? Value::count(next_position++) : as_key(first);
  const Value* found = find_key(call.heap, call.keywords, key);
  if (key.is_integer() && key.as_integer() < std::ssize(call.positional)) {
    found = &call.positional[key.as_integer()];
  }
  if (!found) fail("'format' has no argument for the field '{}'", first);
  Value value = *found;
  while (!name.empty()) {
    const char accessor = take_one_of(name, ".[");
    if (!accessor) fail("'{}' in a format is not supported", name);
    value = accessor == '.' ? get_attribute(call.heap, value, take_word())
                            : get_item(call.heap, value, as_key(take_until(name, ']')));
  }
  return value;
}

void write_brace_field(TextBuilder& out, const Call& call, std::string_view inside, size_t& next_position) {
  const std::string_view name = inside.substr(0, inside.find_first_of("!:"));
  inside.remove_prefix(name.size());
  Value value = find_field(call, name, next_position);
  if (take_one_of(inside, "!")) {
    const char conversion = take_one_of(inside, "sr");
    if (!conversion) fail("a format's conversion must be '!s' or '!r'");
    value = convert(call.heap, value, conversion);
  }
  take_one_of(inside, ":");
  if (inside.empty()) return write_text(out, value);
  const Field field = parse_brace_field(inside, value.is_number());
  if (value.is_number()) return write_number(out, value, field);
  write_string(out, value.expect_string(), field);
}

}  // namespace

Value format_percent(Heap& heap, std::string_view pattern, Value arguments) {
  heap.charge(pattern.size());
  Items unused = arguments.is(Kind::kTuple) ? arguments.items() : Items(&arguments, 1);
  TextBuilder out(heap);
  while (pattern.find('%') != kNotFound) {
    out << take_until(pattern, '%');
    if (take_one_of(pattern, "%")) {
      out << "%";
      continue;
    }
    Value value;
    if (take_one_of(pattern, "(")) {
      if (!arguments.is(Kind::kDict)) arguments.reject("a dict for a format with names");
      const std::string_view name = take_until(pattern, ')');
      const Value* found = find_key(heap, arguments.entries(), Value::string(name));
      if (!found) fail("the format has no argument '{}'", name);
      value = *found;
    } else {
      if (unused.empty()) fail("the format has more fields than arguments");
      value = unused.front();
      unused = unused.subspan(1);
    }
    const Field field = take_percent_field(pattern);
    if (is_one_of(field.type, "sr")) {
      write_string(out, convert(heap, value, field.type).text(), field);
    } else {
      write_number(out, field.type == 'd' ? truncate_number(value) : value, field);
    }
  }
  // Python lets anything that can be indexed, but a tuple or string, stand for a dict of unused names.
  const bool may_be_unused = arguments.is(Kind::kDict) || arguments.is(Kind::kList) ||
                             arguments.is(Kind::kRange) || arguments.is(Kind::kUndefined);
  if (!unused.empty() && !may_be_unused) fail("the format has fewer fields than arguments");
  return (out << pattern).finish();
}

Value format_braces(const Call& call) {
  std::string_view pattern = call.self.text();
  call.heap.charge(pattern.size());
  TextBuilder out(call.heap);
  size_t next_position = 0;
  for (size_t at = 0; (at = pattern.find_first_of("{}")) != kNotFound;) {
    const std::string_view brace = pattern.substr(at, 1);
    out << pattern.substr(0, at);
    pattern.remove_prefix(at + 1);
    if (take_one_of(pattern, brace)) {
      out << brace;
    } else if (brace == "{") {
      write_brace_field(out, call, take_until(pattern, '}'), next_position);
    } else {
      fail("the format has a single '}}'");
    }
  }
  return (out << pattern).finish();
}

}  // namespace tenon::jinja
