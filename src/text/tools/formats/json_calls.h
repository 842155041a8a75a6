#pragma once

#include <string>
#include <string_view>

#include "text/tools/call_reader.h"
#include "text/tools/value_scanner.h"

namespace tenon {

// Calls that are JSON: those of Hermes, Llama, Granite and Mistral, and the forced ones of a model with no
// format.
//
// A call is announced once its name is whole and its arguments have begun, and these then pass through as
// the model writes them.
class JsonCalls : public CallReader {
 public:
  explicit JsonCalls(const ReplyRules& rules);

  bool read(char byte, ReplyEvents& out);
  bool read(std::string_view marker, ReplyEvents& out);
  bool awaits_marker() const;
  void break_off(ReplyEvents& out);

 private:
  enum class State {
    kText,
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

    kBareName,
    kCallId,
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
    // Where the held text has arguments that came before the name.
    size_t arguments_begin = 0;
    size_t arguments_end = 0;
  };

  // These return false if they have only changed the state, and the byte is still to be read.
  bool read_after_opener(char byte, ReplyEvents& out);
  bool read_after_object(char byte, ReplyEvents& out);
  bool read_key(char byte, ReplyEvents& out);
  bool begin_value(ReplyEvents& out);
  bool read_value(char byte, ReplyEvents& out);
  bool read_bare_name(char byte, ReplyEvents& out);
  bool end_object(ReplyEvents& out);
  bool advance(char byte, State next);
  bool begin_object();
  bool give_up(ReplyEvents& out);

  bool take_name();
  void begin_call(ReplyEvents& out);
  void begin_token(State state);
  std::string_view token() const { return std::string_view(held()).substr(token_begin_); }

  State state_ = State::kText;
  size_t token_begin_ = 0;  // of the key or value that the held text ends with
  Call call_;
  Member member_ = Member::kOther;
  ValueScanner scanner_;
  bool marked_ = false;  // whether an opener came before the call
  bool in_list_ = false;
  bool is_unclosed_ = false;  // whether a call has begun since the last opener or closer
};

}  // namespace tenon
