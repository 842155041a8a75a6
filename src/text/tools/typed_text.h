#pragma once

#include <string>
#include <string_view>
#include "text/tools/parameter_types.h"

namespace tenon {

// Turns text without quotes into a JSON value of one of some types, or into a string if it is none of them.
// A string passes through as it comes, as soon as it can be nothing else. Each function adds to `json`.
class TypedText {
 public:
  explicit TypedText(JsonTypes types = json_type::kString) : types_(types) {}

  void push(char byte, std::string& json);
  // One that JSON has too, such as \u00e9. It makes the value a string.
  void push_escape(std::string_view escape, std::string& json);
  void finish(std::string& json);
  // For text that was cut short: a string is left open.
  void break_off(std::string& json);

 private:
  enum class State { kUndecided, kString, kJson };

  bool may_be_other_after(char byte) const;
  bool is_bracketed() const;
  std::string as_other() const;
  void begin_string(std::string& json);

  JsonTypes types_;
  State state_ = State::kUndecided;
  std::string held_;
};

}  // namespace tenon
