#pragma once

#include <optional>
#include <string>
#include "text/tools/call_reader.h"
#include "text/tools/literal_reader.h"

namespace tenon {

// Calls whose keys and values stand between tags: those of Qwen3-Coder and Qwen3.5, and of GLM. A value is
// bare text, so the tool's schema gives it its type.
class TagCalls : public CallReader {
 public:
  explicit TagCalls(const ReplyRules& rules);

  bool read(char byte, ReplyEvents& out);
  bool read(std::string_view marker, ReplyEvents& out);
  bool awaits_marker() const;
  void break_off(ReplyEvents& out);

 private:
  enum class State { kText, kOpened, kName, kAfterName, kBetween, kKey, kAfterKey, kValue };

  bool read_before_call(std::string_view marker, ReplyEvents& out);
  bool ends_value(std::string_view marker) const;
  void read_value(char byte, std::string& json);
  void put_in_value(char byte, std::string& json);
  void begin_call(ReplyEvents& out);
  void begin_value(std::string& json);
  void end_value(std::string& json);
  void end_call(std::string& json);

  bool is_qwen_;
  State state_ = State::kText;
  std::string name_;
  bool is_unclosed_ = false;  // whether the closing tags of a call may still come
  bool has_members_ = false;
  std::string key_;
  TypedText text_;                         // of the key or the value
  std::optional<LiteralReader> brackets_;  // in its place, for a value that can be no string
  bool is_past_brackets_ = false;
  bool is_value_empty_ = true;  // but for white space
  bool is_value_new_ = true;    // whether none of its bytes has been read
  bool holds_line_break_ = false;
};

}  // namespace tenon
