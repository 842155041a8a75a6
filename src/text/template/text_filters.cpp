#include <utility>

#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/formatting.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"
#include "text/template/text.h"
#include "text/template/to_json.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

std::string_view subject(const Call& call) { return to_text(call.heap, call.self); }

// The result is marked safe if the subject was.
Value like_subject(const Call& call, std::string_view text) {
  return Value::string(text, call.self.is(Kind::kMarkup) ? Kind::kMarkup : Kind::kString);
}

Value to_string(const Call& call) {
  call.no_parameters();
  return like_subject(call, subject(call));
}

Value mark_safe(const Call& call) { return Value::string(to_string(call).text(), Kind::kMarkup); }

Value force_escape(const Call& call) { return escape_html(call.heap, to_string(call).text()); }

Value escape(const Call& call) { return call.self.is(Kind::kMarkup) ? to_string(call) : force_escape(call); }

template <Case kTarget>
Value in_case(const Call& call) {
  return like_subject(call, change_case(call.heap, to_string(call).text(), kTarget).text());
}

// Not str.title: a word begins only after white space, a hyphen or an opening bracket.
Value title(const Call& call) {
  TextBuilder out(call.heap);
  bool begins_word = true;
  for (std::string_view text = to_string(call).text(); !text.empty();) {
    const char32_t code = decode(take_first(text));
    out << (begins_word ? to_upper(code) : to_lower(code));
    begins_word = is_space(code) || std::u32string_view(U"-({[<").find(code) != kNotFound;
  }
  return out.finish();
}

Value trim(const Call& call) {
  const auto [chars] = call.parameters(0, "chars");
  return like_subject(call, strip(call.heap, subject(call), Side::kBoth, chars.optional_text()));
}

Value replace_text(const Call& call) {
  const auto [old, fresh, count] = call.parameters(2, "old", "new", "count");
  return replace(call.heap, subject(call), to_text(call.heap, *old), to_text(call.heap, *fresh),
                 count.integer(-1));
}

Value center(const Call& call) {
  const auto [width] = call.parameters(0, "width");
  return like_subject(call, pad(call.heap, subject(call), width.integer(80), Side::kBoth).text());
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.parameters(0, "width", "first", "blank");
  Value margin = width.value_or(Value::integer(4));
  if (!margin.is_string()) margin = calculate(call.heap, Operator::kMultiply, Value::string(" "), margin);
  const std::string_view text = call.heap.concatenate(call.self.expect_string(), "\n");
  const Values lines = split_lines(call.heap, text, false);
  TextBuilder out(call.heap);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out << "\n";
    if (i == 0 ? first.flag() : blank.flag() || !lines[i].empty()) out << margin.text();
    out << lines[i].text();
  }
  return out.finish(call.self.kind());
}

Value truncate(const Call& call) {
  const auto [length, killwords, end, leeway] = call.parameters(0, "length", "killwords", "end", "leeway");
  const std::string_view ending = end.optional_text().value_or("...");
  const int64_t limit = length.integer(255);
  const int64_t ending_length = text_length(call.heap, ending);
  if (limit < ending_length || leeway.integer() < 0) fail("'truncate' has no room for its ending");
  if (jinja::length(call.heap, call.self) - limit <= leeway.integer(5)) return call.self;
  std::string_view text = call.self.expect_string();
  text = text.substr(0, byte_offset(call.heap, text, limit - ending_length));
  if (!killwords.flag()) text = text.substr(0, text.rfind(' '));
  return like_subject(call, call.heap.concatenate(text, ending));
}

Value count_words(const Call& call) {
  std::string_view text = to_string(call).text();
  call.heap.charge(text.size());
  size_t count = 0;
  for (bool in_word = false; !text.empty();) {
    const char32_t code = decode(take_first(text));
    const bool was_in_word = std::exchange(in_word, code == '_' || is_alphanumeric(code));
    if (in_word && !was_in_word) ++count;
  }
  return Value::count(count);
}

Value format(const Call& call) {
  if (!call.positional.empty() && !call.keywords.empty()) {
    fail("'format' takes positional or keyword arguments, not both");
  }
  return format_percent(
      call.heap, subject(call),
      call.keywords.empty() ? Value::array(call.positional, Kind::kTuple) : Value::dict(call.keywords));
}

constexpr Builtin kFilters[] = {
    {"capitalize", in_case<Case::kCapitalized>},
    {"center", center},
    {"e", escape},
    {"escape", escape},
    {"forceescape", force_escape},
    {"format", format},
    {"indent", indent},
    {"lower", in_case<Case::kLower>},
    {"replace", replace_text},
    {"safe", mark_safe},
    {"string", to_string},
    {"title", title},
    {"tojson", to_json},
    {"trim", trim},
    {"truncate", truncate},
    {"upper", in_case<Case::kUpper>},
    {"wordcount", count_words},
};

}  // namespace

Builtins text_filters() { return kFilters; }

}  // namespace tenon::jinja
