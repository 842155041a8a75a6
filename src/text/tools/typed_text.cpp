#include "text/tools/typed_text.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <utility>
#include "text/tools/reply_event.h"
#include "text/tools/value_scanner.h"

namespace tenon {
namespace {

using namespace json_type;

void append_escaped(char byte, std::string& json) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
    json += {'\\', kLetters[index]};
  } else if (static_cast<unsigned char>(byte) < ' ') {
    json += fmt::format("\\u{:04x}", static_cast<int>(byte));
  } else {
    json += byte;
  }
}

// No type unless it is a number as JSON writes them. It may be beyond the range of a double.
JsonTypes type_of_number(std::string_view text) {
  const auto skip = [&](std::string_view one_of) {
    const bool is_there = !text.empty() && one_of.find(text.front()) != std::string_view::npos;
    text.remove_prefix(is_there ? 1 : 0);
    return is_there;
  };
  const auto skip_digits = [&] {
    const size_t before = text.size();
    while (skip("0123456789")) {
    }
    return text.size() < before;
  };
  skip("-");
  if (!skip("0") && !skip_digits()) return 0;
  if (text.empty()) return kInteger;
  if (skip(".") && !skip_digits()) return 0;
  if (skip("eE")) {
    skip("+-");
    if (!skip_digits()) return 0;
  }
  return text.empty() ? kFraction : 0;
}

// The library refuses a number beyond the range of a double, so it is shown only two digits of each run.
bool is_json(std::string_view text) {
  std::string shortened;
  ValueScanner scanner;
  int digits = 0;
  for (const char byte : text) {
    scanner.push(byte);
    digits = is_digit(byte) && !scanner.is_in_string() ? digits + 1 : 0;
    if (digits <= 2) shortened += byte;
  }
  return Json::accept(shortened);
}

}  // namespace

void TypedText::push(char byte, std::string& json) {
  if (state_ == State::kUndecided) {
    if (held_.size() < kMaxHeldBytes && may_be_other_after(byte)) {
      held_ += byte;
      return;
    }
    if (is_bracketed()) {
      json += std::exchange(held_, {});
      state_ = State::kJson;
    } else {
      begin_string(json);
    }
  }
  if (state_ == State::kJson) {
    json += byte;
  } else {
    append_escaped(byte, json);
  }
}

void TypedText::push_escape(std::string_view escape, std::string& json) {
  if (state_ == State::kUndecided) begin_string(json);
  json += escape;
}

void TypedText::finish(std::string& json) {
  if (state_ == State::kUndecided) {
    const std::string other = as_other();
    json += other;
    if (other.empty()) begin_string(json);
  }
  if (state_ == State::kString) json += '"';
  *this = TypedText();
}

void TypedText::break_off(std::string& json) {
  if (state_ != State::kUndecided || held_.empty()) return;
  if (!is_bracketed() && as_other().empty()) begin_string(json);
  json += std::exchange(held_, {});
}

bool TypedText::is_bracketed() const { return held_.starts_with('[') || held_.starts_with('{'); }

bool TypedText::may_be_other_after(char byte) const {
  if (types_ == kString) return false;
  if (is_bracketed()) return true;
  if (held_.empty() && (byte == '[' || byte == '{')) return (types_ & (byte == '[' ? kArray : kObject)) != 0;
  if ((types_ & kString) != 0) {
    constexpr size_t kLongestWord = 5;
    const bool is_number = !held_.empty() && (is_digit(held_.front()) || held_.front() == '-');
    if (is_json_space(byte) || (!is_number && held_.size() >= kLongestWord)) return false;
  }
  return is_alphanumeric(byte) || is_json_space(byte) || byte == '+' || byte == '-' || byte == '.';
}

// Empty if it is a string. Templates print some words as Python does.
std::string TypedText::as_other() const {
  if (is_bracketed()) return is_json(held_) ? held_ : "";
  // Where the schema rules a string out, a value of the wrong type is nearer to what the model meant.
  const JsonTypes types = (types_ & kString) != 0 ? types_ : kAny;
  const std::string_view text = trimmed(held_);
  if ((types & kNull) != 0 && (text == "null" || text == "None")) return "null";
  if ((types & kBoolean) != 0 && (text == "true" || text == "True")) return "true";
  if ((types & kBoolean) != 0 && (text == "false" || text == "False")) return "false";
  return std::string((types & type_of_number(text)) != 0 ? text : "");
}

void TypedText::begin_string(std::string& json) {
  state_ = State::kString;
  json += '"';
  for (const char byte : std::exchange(held_, {})) append_escaped(byte, json);
}

}  // namespace tenon
