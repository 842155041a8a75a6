#pragma once

#include <string>
#include <string_view>

#include "text/tools/marker_scanner.h"
#include "text/tools/reply_event.h"
#include "text/tools/syntax.h"

namespace tenon {

// Where the prompt leaves the model.
enum class Thinking {
  kUndecided,  // it reasons if it begins with the opener
  kOpen,
  kClosed,
};

// `prompt_end` is the last few tokens of a prompt. `continued` is the message that the model is to go on
// with, if there is one. Markers further back are those of earlier turns, or of the user.
Thinking thinking_after(const ReasoningSyntax& syntax, std::string_view prompt_end,
                        std::string_view continued);

// Takes the reasoning off the front of a reply. Markers that come after it has ended are ordinary text.
class ReasoningParser {
 public:
  // `syntax` must outlive the parser. What opens one of the `calls`, if they are given, ends the reasoning
  // too, and begins the answer.
  ReasoningParser(const ReasoningSyntax& syntax, Thinking start, const ToolSyntax* calls);

  // These add the reasoning to `out`, and return what belongs to the answer.
  std::string push(std::string_view text, ReplyEvents& out);
  std::string finish(ReplyEvents& out);

  // A call that ended the reasoning may still be followed by its closer, which this takes out of the content.
  // `is_end` is for content after which comes a call, or nothing.
  std::string without_late_closer(std::string_view content, bool is_end);

 private:
  enum class State { kOpening, kReasoning, kAnswer };

  bool read_opening(char byte, ReplyEvents& out, std::string& answer);
  void read_reasoning(char byte, ReplyEvents& out, std::string& answer);
  void end_opening(ReplyEvents& out, std::string& answer);

  const ReasoningSyntax* syntax_;
  MarkerScanner ends_;
  bool is_open_;
  State state_;
  bool awaits_closer_ = false;
  std::string held_;    // white space at the start, and then part of a marker
  size_t matched_ = 0;  // the length of that part
};

}  // namespace tenon
