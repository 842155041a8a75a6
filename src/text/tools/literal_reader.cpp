#include "text/tools/literal_reader.h"

#include <fmt/core.h>
#include <charconv>
#include <utility>

namespace tenon {
namespace {

constexpr size_t kMaxDepth = 1024;
constexpr size_t kTripleQuote = 3;

std::string json_escape(uint32_t code) {
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

}  // namespace

LiteralReader::Step LiteralReader::push(char byte, std::string& json) {
  if (state_ == State::kWord) {
    if (!ends_word(byte)) {
      held_ += byte;
      return Step::kInside;
    }
    end_word(json);
  } else if (state_ == State::kOpeningQuotes) {
    if (byte == quotes_.front()) {
      quotes_ += byte;
      if (quotes_.size() == kTripleQuote) state_ = State::kString;
      return Step::kInside;
    }
    state_ = State::kString;
    if (quotes_.size() == 2) end_text(json);
  }
  if (state_ == State::kBetween) return read_between(byte, json);
  if (state_ == State::kVerbatim) {
    put({&byte, 1}, json);
  } else {
    read_string(byte, json);
  }
  return Step::kInside;
}

bool LiteralReader::push_quote(std::string& json) {
  if (state_ == State::kWord) end_word(json);
  if (state_ == State::kVerbatim) {
    end_text(json);
  } else if (state_ == State::kBetween) {
    begin_text(true, json);
    state_ = State::kVerbatim;
  } else {
    return false;
  }
  return true;
}

void LiteralReader::break_off(std::string& json) {
  put(std::exchange(held_, {}), json);
  text_.break_off(json);
}

LiteralReader::Step LiteralReader::read_between(char byte, std::string& json) {
  constexpr std::string_view kOpeners = "{[(";
  constexpr std::string_view kClosers = "}])";
  if (is_json_space(byte)) return Step::kInside;
  if (byte == ',') {
    is_key_ = has_keys();
  } else if (is_key_ && (byte == ':' || byte == '=')) {
    json += ": ";
    is_key_ = needs_comma_ = false;
  } else if (kClosers.find(byte) != std::string_view::npos) {
    json += has_keys() ? '}' : ']';
    closers_.pop_back();
    needs_comma_ = true;
    is_key_ = has_keys();
    if (closers_.empty()) return Step::kLast;
  } else if (const size_t bracket = kOpeners.find(byte); bracket != std::string_view::npos) {
    if (closers_.size() == kMaxDepth) return Step::kPast;
    begin_item(json);
    closers_ += kClosers[bracket];
    is_key_ = has_keys();
    needs_comma_ = false;
    json += is_key_ ? '{' : '[';
  } else if (byte == '"' || byte == '\'') {
    begin_text(true, json);
    quotes_ = byte;
    state_ = State::kOpeningQuotes;
  } else {
    begin_text(false, json);
    held_ = byte;
    state_ = State::kWord;
  }
  return Step::kInside;
}

bool LiteralReader::ends_word(char byte) const {
  if (byte == ',' || byte == closers_.back()) return true;
  // No character is split between two words.
  if (held_.size() >= kMaxHeldBytes) return (byte & 0xC0) != 0x80;
  return is_key_ && byte == (is_in_keywords() ? '=' : ':');
}

void LiteralReader::end_word(std::string& json) {
  put(trimmed(std::exchange(held_, {})), json);
  end_text(json);
}

void LiteralReader::read_string(char byte, std::string& json) {
  if (held_.starts_with('\\')) return read_escape(byte, json);
  if (byte != quotes_.front()) put(std::exchange(held_, {}), json);
  if (byte != quotes_.front() && byte != '\\') return put({&byte, 1}, json);
  held_ += byte;
  if (held_ != quotes_) return;
  held_.clear();
  end_text(json);
}

// As in Python, a backslash that begins no escape is itself.
void LiteralReader::read_escape(char byte, std::string& json) {
  constexpr std::string_view kLetters = "\"'\\/abfnrtv";
  constexpr std::string_view kMeanings = "\"'\\/\a\b\f\n\r\t\v";
  const char letter = held_.size() == 1 ? byte : held_[1];
  if (const size_t index = kLetters.find(letter); index != std::string_view::npos || letter == '\n') {
    held_.clear();
    if (letter != '\n') put(kMeanings.substr(index, 1), json);
    return;
  }
  const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  uint32_t code = 0;
  if (digits == 0 || (held_.size() > 1 && std::from_chars(&byte, &byte + 1, code, 16).ec != std::errc())) {
    put(std::exchange(held_, {}), json);
    return read_string(byte, json);
  }
  held_ += byte;
  if (held_.size() < 2 + digits) return;
  std::from_chars(held_.data() + 2, held_.data() + held_.size(), code, 16);
  if (code <= 0x10FFFF) {
    text_.push_escape(json_escape(code), json);
  } else {
    put(held_, json);
  }
  held_.clear();
}

// Commas are written here, so that a missing or trailing one does no harm.
void LiteralReader::begin_item(std::string& json) {
  if (std::exchange(needs_comma_, true)) json += ", ";
}

// The model's quotes, or their lack, decide the type unless the schema rules that out.
void LiteralReader::begin_text(bool is_quoted, std::string& json) {
  using namespace json_type;
  begin_item(json);
  if (is_key_) key_.clear();
  const bool is_argument = parameters_ != nullptr && closers_.size() == 1;
  const JsonTypes allowed = is_key_ ? kString : is_argument ? (*parameters_)[key_] : kAny;
  text_ = TypedText(is_quoted && (allowed & kString) != 0 ? kString : allowed);
}

void LiteralReader::put(std::string_view text, std::string& json) {
  if (is_key_ && key_.size() <= kMaxKeyBytes) key_ += text.substr(0, kMaxKeyBytes);
  for (const char byte : text) text_.push(byte, json);
}

void LiteralReader::end_text(std::string& json) {
  text_.finish(json);
  state_ = State::kBetween;
  is_key_ = is_key_ || has_keys();
}

}  // namespace tenon
