#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tools/formats/harmony.h"
#include "text/tools/reasoning_parser.h"
#include "text/tools/reply_rules.h"
#include "text/tools/tool_call_parser.h"

namespace tenon {

// Splits one reply into reasoning, content and calls, in linear time and bounded memory. The events are the
// same however the text is cut, and are valid UTF-8 if each piece is. A copy goes on from the same point.
// Only in Harmony may reasoning come after anything else.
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
  std::optional<HarmonyParser> messages_;  // in place of those two
  size_t calls_ = 0;
  bool drops_call_ = false;
};

}  // namespace tenon
