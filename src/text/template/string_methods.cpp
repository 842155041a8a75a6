#include <algorithm>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/formatting.h"
#include "text/template/template_error.h"
#include "text/template/text.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

// The part of the string between optional bounds. Empty where Python finds nothing, not even "".
std::optional<std::string_view> window(const Call& call, const Argument& start, const Argument& end) {
  const std::string_view text = call.self.text();
  if (start.integer() > 0 && start.integer() > text_length(call.heap, text)) return std::nullopt;
  const size_t from = byte_offset(call.heap, text, start.integer());
  const size_t to = end.given() ? byte_offset(call.heap, text, end.integer()) : text.size();
  if (from > to) return std::nullopt;
  return text.substr(from, to - from);
}

bool has_affix(Heap& heap, std::string_view text, std::string_view affix, Side side) {
  heap.charge_bytes(affix.size());
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value strip_side(const Call& call) {
  const auto [chars] = call.parameters(0, "chars");
  return Value::string(strip(call.heap, call.self.text(), kSide, chars.optional_text()), call.self.kind());
}

template <Side kSide>
Value split_from(const Call& call) {
  const auto [separator, limit] = call.parameters(0, "sep", "maxsplit");
  return call.heap.array(
      split(call.heap, call.self.text(), separator.optional_text(), limit.integer(-1), kSide));
}

template <Side kSide>
Value partition(const Call& call) {
  const auto [separator] = call.parameters(1, "sep");
  Values parts = split(call.heap, call.self.text(), separator.text(), 1, kSide);
  if (parts.size() == 2) {
    parts.insert(parts.begin() + 1, *separator);
  } else {
    parts.insert(kSide == Side::kLeft ? parts.end() : parts.begin(), 2, Value::string(""));
  }
  return call.heap.array(parts, Kind::kTuple);
}

Value lines(const Call& call) {
  const auto [keep_ends] = call.parameters(0, "keepends");
  return call.heap.array(split_lines(call.heap, call.self.text(), keep_ends.flag()));
}

template <Side kSide>
Value affixed(const Call& call) {
  const auto [affix, start, end] = call.parameters(1, "affix", "start", "end");
  const std::optional<std::string_view> text = window(call, start, end);
  const Value given = *affix;
  return Value::boolean(
      std::ranges::any_of(given.is(Kind::kTuple) ? given.items() : Items(&given, 1), [&](Value choice) {
        return has_affix(call.heap, text.value_or(""), choice.expect_string(), kSide) && text;
      }));
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const auto [affix] = call.parameters(1, "affix");
  const std::string_view text = call.self.text();
  if (!has_affix(call.heap, text, affix.text(), kSide)) return call.self;
  const size_t size = affix.text().size();
  return Value::string(text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kSide>
Value find(const Call& call) {
  const auto [needle, start, end] = call.parameters(1, "sub", "start", "end");
  const std::optional<std::string_view> text = window(call, start, end);
  const size_t offset =
      (kSide == Side::kLeft ? find_first : find_last)(call.heap, text.value_or(""), needle.text());
  if (!text || offset == kNotFound) return Value::integer(-1);
  const std::string_view whole = call.self.text();
  return Value::integer(text_length(call.heap, whole.substr(0, text->data() - whole.data() + offset)));
}

template <Side kSide>
Value index_of(const Call& call) {
  const Value found = find<kSide>(call);
  if (found.as_integer() < 0) fail("'{}' did not find the substring", call.name);
  return found;
}

Value count(const Call& call) {
  const auto [sub, start, end] = call.parameters(1, "sub", "start", "end");
  const std::string_view needle = sub.text();
  std::optional<std::string_view> text = window(call, start, end);
  if (!text) return Value::integer(0);
  if (needle.empty()) return Value::integer(text_length(call.heap, *text) + 1);
  size_t found = 0;
  for (size_t at = 0; (at = find_first(call.heap, *text, needle)) != kNotFound; ++found) {
    text->remove_prefix(at + needle.size());
  }
  return Value::count(found);
}

Value replace_text(const Call& call) {
  const auto [old, fresh, limit] = call.parameters(2, "old", "new", "count");
  return replace(call.heap, call.self.text(), old.text(), fresh.text(), limit.integer(-1));
}

Value join(const Call& call) {
  const auto [iterable] = call.parameters(1, "iterable");
  const Items items = iterate(call.heap, *iterable);
  TextBuilder out(call.heap);
  for (size_t i = 0; i < items.size(); ++i)
    out << (i > 0 ? call.self.text() : "") << items[i].expect_string();
  return out.finish();
}

template <Case kTarget>
Value in_case(const Call& call) {
  call.no_parameters();
  return change_case(call.heap, call.self.text(), kTarget);
}

template <Side kSide>
Value fill(const Call& call) {
  const auto [width, fill_character] = call.parameters(1, "width", "fillchar");
  const std::string_view character = fill_character.optional_text().value_or(" ");
  if (text_length(call.heap, character) != 1) fail("'{}' fills with exactly one character", call.name);
  return pad(call.heap, call.self.text(), (*width).expect_integer(), kSide, character);
}

Value fill_with_zeros(const Call& call) {
  const auto [width] = call.parameters(1, "width");
  const std::string_view text = call.self.text();
  const int64_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const int64_t digits = std::max<int64_t>((*width).expect_integer(), 0) - sign;
  const Value padded = pad(call.heap, text.substr(sign), digits, Side::kLeft, "0");
  return Value::string(call.heap.concatenate(text.substr(0, sign), padded.text()));
}

using Predicate = bool (*)(char32_t);

bool is_anything(char32_t) { return true; }

// Whether some character is `kWanted`, and every character that `kCounts` is.
template <Predicate kWanted, Predicate kCounts = is_anything>
Value consists_of(const Call& call) {
  call.no_parameters();
  bool found = false;
  for (std::string_view text = call.self.text(); !text.empty();) {
    call.heap.charge();
    const char32_t code = decode(take_first(text));
    if (kWanted(code)) {
      found = true;
    } else if (kCounts(code)) {
      return Value::boolean(false);
    }
  }
  return Value::boolean(found);
}

Value is_ascii(const Call& call) {
  call.no_parameters();
  call.heap.charge_bytes(call.self.text().size());
  return Value::boolean(
      std::ranges::all_of(call.self.text(), [](unsigned char byte) { return byte < 0x80; }));
}

constexpr Builtin kMethods[] = {
    {"strip", strip_side<Side::kBoth>},
    {"lstrip", strip_side<Side::kLeft>},
    {"rstrip", strip_side<Side::kRight>},
    {"split", split_from<Side::kLeft>},
    {"rsplit", split_from<Side::kRight>},
    {"startswith", affixed<Side::kLeft>},
    {"endswith", affixed<Side::kRight>},
    {"replace", replace_text},
    {"format", format_braces},
    {"join", join},
    {"splitlines", lines},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", find<Side::kLeft>},
    {"rfind", find<Side::kRight>},
    {"index", index_of<Side::kLeft>},
    {"rindex", index_of<Side::kRight>},
    {"count", count},
    {"lower", in_case<Case::kLower>},
    {"upper", in_case<Case::kUpper>},
    {"capitalize", in_case<Case::kCapitalized>},
    {"title", in_case<Case::kTitle>},
    {"swapcase", in_case<Case::kSwapped>},
    {"ljust", fill<Side::kRight>},
    {"rjust", fill<Side::kLeft>},
    {"center", fill<Side::kBoth>},
    {"zfill", fill_with_zeros},
    {"isalnum", consists_of<is_alphanumeric>},
    {"isalpha", consists_of<is_letter>},
    {"isascii", is_ascii},
    {"isdecimal", consists_of<is_decimal>},
    {"isdigit", consists_of<is_digit>},
    {"isnumeric", consists_of<is_numeric>},
    {"isspace", consists_of<is_space>},
    {"islower", consists_of<is_lower, is_cased>},
    {"isupper", consists_of<is_upper, is_cased>},
};

}  // namespace

Builtins string_methods() { return kMethods; }

}  // namespace tenon::jinja
