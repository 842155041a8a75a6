#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>
#include "frontend/outline.h"
#include "frontend/prompt/tool_messages.h"
#include "text/tools/reply_rules.h"

namespace tenon {

// The calls to some tools, as one family of models writes them.
class CallOutline {
 public:
  // After a call, or a list of them, the reply is at `after`. With `is_strict`, every tool is held to its
  // schema.
  CallOutline(Outline& outline, const ReplyRules& rules, std::span<const Tool> tools, bool is_strict,
              int after);

  void allow_from(int passage) const;
  // Only those that begin with the format's opener.
  void allow_marked_from(int passage) const;
  // For Harmony, in a header that has just had its channel marker.
  void allow_after_channel(int passage) const;

 private:
  void draw_json();
  void draw_tags();
  void draw_python();
  void draw_harmony();
  int arguments_of(const Tool& tool, int last);

  Outline& outline_;
  const ToolSyntax& syntax_;
  std::span<const Tool> tools_;
  bool is_strict_;
  bool is_parallel_;
  int after_;
  int opened_ = 0;  // by the marker
  // Other ways to begin, with the passages that they lead to. In any text, a call begins only by naming a
  // tool.
  using Starts = std::vector<std::pair<std::string, int>>;
  Starts unmarked_;
  Starts in_text_;
};

}  // namespace tenon
