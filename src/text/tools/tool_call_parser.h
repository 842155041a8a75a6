#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/tools/reply_event.h"
#include "text/tools/syntax.h"
#include "text/tools/value_scanner.h"

namespace tenon {

// Splits an answer into content and calls, a byte at a time, so that how it is cut cannot matter.
//
// A call is announced once its name is whole and its arguments have begun, and these then pass through as
// the model writes them. What looked like a call and is none by then becomes content.
class ToolCallParser {
 public:
  // `tools` are the sorted names of the request's tools. Both arguments must outlive the parser.
  ToolCallParser(const ToolSyntax& syntax, std::span<const std::string> tools);

  void push(std::string_view text, ReplyEvents& out);
  void finish(ReplyEvents& out);

 private:
  enum class State {
    kText,
    kOpener,
    kAfterOpener,
    kBeforeList,
    kBeforeObject,
    kBeforeKey,
    kKey,
    kBeforeColon,
    kBeforeValue,
    kValue,
    kAfterValue,
    kAfterObject,
    kCloser,
    kBareName,
    kBareMarkers,
    kBeforeBareArguments,
    kBareArguments,
    kBeforeWholeArguments,
    kWholeArguments,
  };
  enum class Member { kName, kArguments, kOther };

  // What is known of the call that is being read.
  struct Call {
    std::string name;
    bool has_arguments = false;
    bool announced = false;
    // Where `held_` has arguments that came before the name.
    size_t arguments_begin = 0;
    size_t arguments_end = 0;
  };

  // These return false if they have only changed the state, and the byte is still to be read.
  bool read(char byte, ReplyEvents& out);
  bool read_text(char byte, ReplyEvents& out);
  bool read_marker(std::string_view marker, State after, char byte, ReplyEvents& out);
  bool read_after_opener(char byte, ReplyEvents& out);
  bool read_after_object(char byte, ReplyEvents& out);
  bool read_key(char byte, ReplyEvents& out);
  bool begin_value(ReplyEvents& out);
  bool read_value(char byte, ReplyEvents& out);
  bool read_bare_head(char byte, ReplyEvents& out);
  bool end_object(ReplyEvents& out);
  bool hold(char byte, State next);
  bool begin_object();
  bool give_up(ReplyEvents& out);

  bool take_name();
  void announce(ReplyEvents& out);
  void begin_token(State state);
  std::string_view token() const { return std::string_view(held_).substr(token_begin_); }

  const ToolSyntax* syntax_;
  std::span<const std::string> tools_;
  State state_ = State::kText;
  std::string held_;        // framing, which becomes content if no call comes of it
  size_t token_begin_ = 0;  // of the marker, key or value that `held_` ends with
  Call call_;
  Member member_ = Member::kOther;
  ValueScanner scanner_;
  bool marked_ = false;  // whether an opener came before the call
  bool in_list_ = false;
  bool in_gap_ = true;  // whether no content has come since the start or the last call
  bool has_called_ = false;
};

}  // namespace tenon
