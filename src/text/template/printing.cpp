#include "text/template/printing.h"

#include <cmath>

#include "text/template/template_error.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

// fmt picks the same shortest digits as Python, and turns to an exponent at the same sizes.
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string escape(uint32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\U{:08x}", code);
}

void write_quoted(TextBuilder& out, std::string_view text) {
  const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out << quote;
  while (!text.empty()) {
    const std::string_view character = take_first(text);
    if (character == quote || character == "\\") out << "\\";
    if (const char32_t code = decode(character); is_printable(code)) {
      out << character;
    } else {
      out << escape(code);
    }
  }
  out << quote;
}

void write_items(TextBuilder& out, Items items, std::string_view opening, std::string_view closing) {
  out << opening;
  for (const Value& item : items) {
    if (&item != items.data()) out << ", ";
    write_repr(out, item);
  }
  out << closing;
}

void write_entries(TextBuilder& out, std::span<const Entry> entries) {
  out << "{";
  for (const Entry& entry : entries) {
    if (&entry != entries.data()) out << ", ";
    write_repr(out, entry.key);
    write_repr(out << ": ", entry.value);
  }
  out << "}";
}

}  // namespace

std::string_view to_text(Heap& heap, Value value) {
  if (value.is_string()) return value.text();
  TextBuilder out(heap);
  write_text(out, value);
  return out.finish().text();
}

void write_text(TextBuilder& out, Value value) {
  if (value.is_string()) {
    out << value.text();
  } else if (!value.is(Kind::kUndefined)) {
    write_repr(out, value);
  }
}

void write_repr(TextBuilder& out, Value value) {
  const Heap::Level level(out.heap());
  switch (value.kind()) {
    case Kind::kUndefined:
      out << "Undefined";
      return;
    case Kind::kNone:
      out << "None";
      return;
    case Kind::kBoolean:
      out << (value.truthy() ? "True" : "False");
      return;
    case Kind::kInteger:
      out << std::to_string(value.as_integer());
      return;
    case Kind::kHugeInteger:
      out << std::to_string(static_cast<uint64_t>(value.as_integer()));
      return;
    case Kind::kFloat:
      out << float_repr(value.expect_number());
      return;
    case Kind::kString:
      return write_quoted(out, value.text());
    case Kind::kMarkup:
      write_quoted(out << "Markup(", value.text());
      out << ")";
      return;
    case Kind::kList:
      return write_items(out, value.items(), "[", "]");
    case Kind::kTuple:
      return write_items(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::kDictKeys:
    case Kind::kDictValues:
    case Kind::kDictItems:
      return write_items(out << value.type_name(), value.items(), "([", "])");
    case Kind::kDict:
      return write_entries(out, value.entries());
    case Kind::kNamespace:
      write_entries(out << "<Namespace ", value.as<Entries>());
      out << ">";
      return;
    case Kind::kRange:
    case Kind::kGenerator:
      fail("a {} cannot be printed: pass it through the 'list' filter", value.type_name());
    default:
      fail("a {} cannot be printed", value.type_name());
  }
}

}  // namespace tenon::jinja
