#include "server/json_writer.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace tenon {
namespace {

// The shortest digits that read back as `number`.
std::string_view append_number(std::string& out, auto number) {
  std::array<char, 32> digits{};
  const size_t start = out.size();
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  return std::string_view(out).substr(start);
}

// Legal in JSON, but clients that split a stream with Python's splitlines() take them for line breaks.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kLineBreaks{
    {{"\u0085", "\\u0085"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}}};

// Writes the start of `text`, and returns how many bytes that was.
size_t append_escaped(std::string& out, std::string_view text) {
  const auto byte = static_cast<uint8_t>(text.front());
  if (byte >= 0xC0) {
    for (const auto& [character, escape] : kLineBreaks) {
      if (!text.starts_with(character)) continue;
      out += escape;
      return character.size();
    }
  }
  if (byte == '\n') {
    out += "\\n";
  } else if (byte < 0x20) {
    out.append(byte < 0x10 ? "\\u000" : "\\u001").push_back("0123456789abcdef"[byte & 0xF]);
  } else {
    if (byte == '"' || byte == '\\') out += '\\';
    out += text.front();
  }
  return 1;
}

}  // namespace

void JsonWriter::begin_value() {
  if (std::exchange(after_value_, true)) out_ += ',';
}

JsonWriter& JsonWriter::open(char bracket) {
  begin_value();
  return framing({&bracket, 1});
}

JsonWriter& JsonWriter::close(char bracket) {
  out_ += bracket;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) { return value(name).framing(":"); }

JsonWriter& JsonWriter::value(std::string_view whole) {
  begin_value();
  out_ += '"';
  return text(whole).end_string();
}

JsonWriter& JsonWriter::text(std::string_view part) {
  while (!part.empty()) part.remove_prefix(append_escaped(out_, part));
  return *this;
}

JsonWriter& JsonWriter::value(std::nullptr_t) {
  begin_value();
  out_ += "null";
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  if (!std::isfinite(number)) return value(nullptr);
  begin_value();
  // Without the point, -0 would be read as the integer 0.
  if (append_number(out_, number).find_first_of(".e") == std::string_view::npos) out_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::integer(int64_t number) {
  begin_value();
  append_number(out_, number);
  return *this;
}

JsonWriter& JsonWriter::boolean(bool truth) {
  begin_value();
  out_ += truth ? "true" : "false";
  return *this;
}

JsonWriter& JsonWriter::framing(std::string_view text) {
  out_ += text;
  after_value_ = false;
  return *this;
}

std::string JsonWriter::take() { return std::exchange(out_, {}); }

}  // namespace tenon
