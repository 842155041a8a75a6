#pragma once

#include <string>
#include <string_view>
#include "text/tools/marker_scanner.h"
#include "text/tools/reply_event.h"
#include "text/tools/reply_rules.h"
#include "text/tools/value_scanner.h"

namespace tenon {

// Reads gpt-oss's replies, which are several messages. The header of each has a channel and perhaps a
// recipient:
//
//   <|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>commentary
//   to=functions.f<|message|>{…}
//
// A message to a function is a call, one on `analysis` is reasoning, and any other is content.
class HarmonyParser {
 public:
  // `rules` must outlive the parser.
  explicit HarmonyParser(const ReplyRules& rules);

  void push(std::string_view text, ReplyEvents& out);
  void finish(ReplyEvents& out);

 private:
  void read(char byte, ReplyEvents& out);
  void read(std::string_view marker, ReplyEvents& out);
  void begin_body(ReplyEvents& out);
  void end_body(ReplyEvents& out);
  void end_header(ReplyEvents& out);
  void give_up(ReplyEvents& out);
  ReplyEvent::Kind reasoning_kind() const;

  const ReplyRules* rules_;
  MarkerScanner markers_;
  ReplyEvent::Kind kind_;  // of the latest body
  bool is_in_header_ = true;
  bool is_first_ = true;    // whether no body has been read
  bool is_marked_ = false;  // whether a marker has shown the header to be one
  std::string header_;
  std::string words_;  // the same, with a space for each marker
  ValueScanner arguments_;
  bool lacks_arguments_ = false;
};

}  // namespace tenon
