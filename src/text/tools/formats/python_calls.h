#pragma once

#include <string>
#include "text/tools/call_reader.h"
#include "text/tools/literal_reader.h"

namespace tenon {

// A Python list of calls with keyword arguments: [name(key="text", other=1), ...]. Without an opener, it is
// one only if it begins with one of the request's tools.
class PythonCalls : public CallReader {
 public:
  using CallReader::CallReader;

  bool read(char byte, ReplyEvents& out);
  bool read(std::string_view marker, ReplyEvents& out);
  bool awaits_marker() const;
  void break_off(ReplyEvents& out);

 private:
  enum class State { kText, kOpened, kName, kFirstKey, kArguments, kAfterCall };

  bool read_head(char byte, ReplyEvents& out);
  bool read_arguments(char byte, ReplyEvents& out);
  bool expect_name(char byte);

  State state_ = State::kText;
  bool is_sure_ = false;      // whether an opener or a call has shown this to be a list of calls
  bool is_unclosed_ = false;  // whether the closer of a list may still come
  std::string name_;
  size_t arguments_begin_ = 0;  // in the held text
  LiteralReader arguments_;
};

}  // namespace tenon
