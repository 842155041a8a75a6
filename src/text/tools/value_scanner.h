#pragma once

#include <cstddef>

#include "text/tools/reply_event.h"

namespace tenon {

// Finds where a JSON value ends, a byte at a time. It follows only strings and brackets, so that a model's
// nearly correct JSON reaches the client as it was written.
class ValueScanner {
 public:
  enum class Step {
    kInside,
    kLast,  // the byte ends the value
    kPast,  // the value had ended, or was broken off, before the byte
  };

  Step push(char byte) {
    if (escaped_) {
      escaped_ = false;
    } else if (in_string_) {
      escaped_ = byte == '\\';
      in_string_ = byte != '"';
      if (!in_string_ && depth_ == 0) return Step::kLast;
    } else if (byte == '"') {
      in_string_ = true;
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if (byte == '}' || byte == ']') {
      if (depth_ == 0) return Step::kPast;
      if (--depth_ == 0) return Step::kLast;
    } else if (byte == '<' || (depth_ == 0 && (byte == ',' || is_json_space(byte)))) {
      // No JSON has a bare '<': it is the closing marker of a call that lacks a bracket.
      return Step::kPast;
    }
    return Step::kInside;
  }

  bool is_in_string() const { return in_string_; }

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace tenon
