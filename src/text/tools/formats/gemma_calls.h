#pragma once

#include <string>
#include "text/tools/call_reader.h"
#include "text/tools/literal_reader.h"

namespace tenon {

// Gemma 4's <|tool_call>call:name{key:<|"|>text<|"|>,other:1}<tool_call|>.
class GemmaCalls : public CallReader {
 public:
  using CallReader::CallReader;

  bool read(char byte, ReplyEvents& out);
  bool read(std::string_view marker, ReplyEvents& out);
  bool awaits_marker() const;
  void break_off(ReplyEvents& out);

 private:
  enum class State { kText, kName, kArguments };

  State state_ = State::kText;
  bool has_prefix_ = false;  // whether "call:" has been read
  std::string name_;
  LiteralReader arguments_;
  bool is_unclosed_ = false;  // whether the closer of a call may still come
};

}  // namespace tenon
