#include "text/template/to_json.h"

#include <algorithm>
#include <cmath>

#include "text/template/access.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/template_error.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

struct Style {
  bool ascii_only;
  bool sort_keys;
  std::optional<std::string_view> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";
};

std::string escape(uint32_t code) {
  static constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  if (const size_t index = kShort.find(code); index != kShort.npos) return {'\\', "\"\\bfnrt"[index]};
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return escape(0xD800 + ((code - 0x10000) >> 10)) + escape(0xDC00 + (code & 0x3FF));
}

class JsonWriter {
 public:
  JsonWriter(TextBuilder& out, const Style& style) : out_(out), style_(style) {}

  void write(Value value) {
    const Heap::Level level(out_.heap());
    if (value.is_string()) return write_string(value.text());
    if (value.is(Kind::kDict)) return write_object(value.entries());
    if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      return write_each("[", "]", value.items().size(), [&](size_t i) { write(value.items()[i]); });
    }
    write_scalar(value);
  }

 private:
  void write_scalar(Value value) {
    if (value.is(Kind::kNone)) {
      out_ << "null";
    } else if (value.is(Kind::kBoolean)) {
      out_ << (value.truthy() ? "true" : "false");
    } else if (!value.is_number()) {
      value.reject("a value that JSON can hold");
    } else if (const double number = value.expect_number(); std::isnan(number)) {
      out_ << "NaN";
    } else if (std::isinf(number)) {
      out_ << (number < 0 ? "-Infinity" : "Infinity");
    } else {
      write_repr(out_, value);
    }
  }

  void write_string(std::string_view text) {
    const auto needs_escape = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (style_.ascii_only && byte > '~');
    };
    out_ << "\"";
    while (!text.empty()) {
      const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
      out_ << text.substr(0, plain);
      text.remove_prefix(plain);
      if (!text.empty()) out_ << escape(decode(take_first(text)));
    }
    out_ << "\"";
  }

  void write_object(std::span<const Entry> unsorted) {
    Entries entries(unsorted.begin(), unsorted.end(), out_.heap().scratch());
    if (style_.sort_keys) sort_by_key(out_.heap(), entries);
    write_each("{", "}", entries.size(), [&](size_t i) {
      if (entries[i].key.is_string()) {
        write_string(entries[i].key.text());
      } else {
        out_ << "\"";
        write_scalar(entries[i].key);
        out_ << "\"";
      }
      out_ << style_.colon;
      write(entries[i].value);
    });
  }

  template <typename WriteOne>
  void write_each(std::string_view opening, std::string_view closing, size_t count,
                  const WriteOne& write_one) {
    out_ << opening;
    ++depth_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_ << style_.comma;
      start_line();
      write_one(i);
    }
    --depth_;
    if (count > 0) start_line();
    out_ << closing;
  }

  void start_line() {
    if (style_.indent) (out_ << "\n").repeat(*style_.indent, depth_);
  }

  TextBuilder& out_;
  const Style& style_;
  int depth_ = 0;
};

}  // namespace

Value to_json(const Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      call.parameters(0, "ensure_ascii", "indent", "separators", "sort_keys");
  Style style{.ascii_only = ensure_ascii.flag(), .sort_keys = sort_keys.flag()};
  if (indent.given()) {
    style.indent = (*indent).is_string()
                       ? indent.text()
                       : calculate(call.heap, Operator::kMultiply, Value::string(" "), *indent).text();
    style.comma = ",";
  }
  if (separators.given()) {
    const Items both = iterate(call.heap, *separators);
    if (both.size() != 2) fail("'tojson' needs two separators, not {}", both.size());
    style.comma = both[0].expect_string();
    style.colon = both[1].expect_string();
  }
  TextBuilder out(call.heap);
  JsonWriter(out, style).write(call.self);
  return out.finish();
}

}  // namespace tenon::jinja
