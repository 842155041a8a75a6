#pragma once

#include <string>
#include "text/tools/typed_text.h"
#include "text/tools/value_scanner.h"

namespace tenon {

// Turns a value in brackets into JSON, a byte at a time. It reads JSON, Python's literals and Gemma's, which
// have bare keys. Each function adds to `json`.
class LiteralReader {
 public:
  using Step = ValueScanner::Step;

  // With `parameters`, which must outlive it, the value is a call's arguments, and may be (key=value).
  explicit LiteralReader(const ParameterTypes* parameters = nullptr) : parameters_(parameters) {}

  // The first byte must be an opening bracket.
  Step push(char byte, std::string& json);
  // Gemma's, between two of which nothing is an escape. False if it is only text.
  bool push_quote(std::string& json);
  void break_off(std::string& json);

  bool is_in_string() const { return state_ != State::kBetween && state_ != State::kWord; }

 private:
  enum class State { kBetween, kWord, kOpeningQuotes, kString, kVerbatim };

  Step read_between(char byte, std::string& json);
  bool ends_word(char byte) const;
  void end_word(std::string& json);
  void read_string(char byte, std::string& json);
  void read_escape(char byte, std::string& json);
  void begin_item(std::string& json);
  void begin_text(bool is_quoted, std::string& json);
  void put(std::string_view text, std::string& json);
  void end_text(std::string& json);
  bool is_in_keywords() const { return parameters_ != nullptr && closers_ == ")"; }
  bool has_keys() const { return closers_.ends_with('}') || is_in_keywords(); }

  const ParameterTypes* parameters_;
  State state_ = State::kBetween;
  std::string closers_;  // of the open brackets
  bool needs_comma_ = false;
  bool is_key_ = false;  // whether a key is being read, or comes next
  std::string key_;      // the latest
  TypedText text_;
  std::string held_;    // a word, an escape, or quotes that may close the string
  std::string quotes_;  // that opened the string
};

}  // namespace tenon
