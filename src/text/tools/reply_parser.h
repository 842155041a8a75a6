#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tools/reasoning_parser.h"
#include "text/tools/tool_call_parser.h"

namespace tenon {

// How the replies to one request are read.
struct ReplyRules {
  const ReasoningSyntax* reasoning = nullptr;
  Thinking thinking = Thinking::kUndecided;
  bool include_reasoning = true;

  const ToolSyntax* calls = nullptr;
  std::vector<std::string> tools;  // their names, sorted; only the one for kNamedCall
  bool parallel_calls = true;      // if not, calls after the first are dropped

  bool is_plain() const { return reasoning == nullptr && calls == nullptr; }
};

// Splits one reply into reasoning, content and calls, in linear time and bounded memory. The events are the
// same however the text is cut, and are valid UTF-8 if each piece is. A copy goes on from the same point.
class ReplyParser {
 public:
  // `rules` must outlive the parser.
  explicit ReplyParser(const ReplyRules& rules);

  // `is_last` releases what is still held back.
  ReplyEvents push(std::string_view text, bool is_last);

  // How many calls its events have begun.
  size_t calls() const { return calls_; }

 private:
  const ReplyRules* rules_;
  std::optional<ReasoningParser> reasoning_;
  std::optional<ToolCallParser> answer_;
  size_t calls_ = 0;
  bool drops_call_ = false;
};

}  // namespace tenon
