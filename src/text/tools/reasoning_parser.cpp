#include "text/tools/reasoning_parser.h"

#include <utility>

namespace tenon {

Thinking thinking_after(const ReasoningSyntax& syntax, std::string_view prompt_end,
                        std::string_view continued) {
  while (!prompt_end.empty() && is_json_space(prompt_end.back())) prompt_end.remove_suffix(1);
  if (prompt_end.ends_with(syntax.opener)) return Thinking::kOpen;
  if (prompt_end.ends_with(syntax.closer)) return Thinking::kClosed;
  if (continued.empty()) return syntax.opener_is_optional ? Thinking::kOpen : Thinking::kUndecided;
  const size_t opened = continued.rfind(syntax.opener);
  constexpr size_t kNone = std::string_view::npos;
  return opened != kNone && continued.find(syntax.closer, opened) == kNone ? Thinking::kOpen
                                                                           : Thinking::kClosed;
}

ReasoningParser::ReasoningParser(const ReasoningSyntax& syntax, Thinking start, const ToolSyntax* calls)
    : syntax_(&syntax),
      ends_({syntax.closer, calls != nullptr ? calls->opener : ""}),
      is_open_(start == Thinking::kOpen),
      state_(start == Thinking::kClosed ? State::kAnswer : State::kOpening) {}

std::string ReasoningParser::push(std::string_view text, ReplyEvents& out) {
  std::string answer;
  while (!text.empty() && state_ != State::kAnswer) {
    if (state_ == State::kReasoning) {
      read_reasoning(text.front(), out, answer);
    } else if (!read_opening(text.front(), out, answer)) {
      continue;
    }
    text.remove_prefix(1);
  }
  return answer.append(text);
}

std::string ReasoningParser::finish(ReplyEvents& out) {
  std::string answer;
  if (state_ == State::kOpening) end_opening(out, answer);
  if (state_ == State::kReasoning) append(out, ReplyEvent::Kind::kReasoning, ends_.finish());
  state_ = State::kAnswer;
  return answer;
}

std::string ReasoningParser::without_late_closer(std::string_view content, bool is_end) {
  std::string kept;
  for (; awaits_closer_ && !content.empty(); content.remove_prefix(1)) {
    for (held_ += content.front(); !syntax_->closer.starts_with(held_); held_.erase(0, 1))
      kept += held_.front();
    if (held_ != syntax_->closer) continue;
    held_.clear();
    awaits_closer_ = false;
  }
  if (is_end && awaits_closer_) kept += std::exchange(held_, {});
  return kept.append(content);
}

// False if the byte is not part of the opening. A model may repeat an opener that the prompt has.
bool ReasoningParser::read_opening(char byte, ReplyEvents& out, std::string& answer) {
  constexpr size_t kMaxSpaces = 64;
  if (byte == syntax_->opener[matched_]) {
    held_ += byte;
    if (++matched_ < syntax_->opener.size()) return true;
    held_.clear();
    state_ = State::kReasoning;
    return true;
  }
  if (matched_ == 0 && is_json_space(byte) && held_.size() < kMaxSpaces) {
    held_ += byte;
    return true;
  }
  end_opening(out, answer);
  return false;
}

void ReasoningParser::end_opening(ReplyEvents& out, std::string& answer) {
  const std::string text = std::exchange(held_, {});
  matched_ = 0;
  state_ = is_open_ ? State::kReasoning : State::kAnswer;
  if (!is_open_) {
    answer = text;
    return;
  }
  // What began like the opener may be the start of the closer.
  for (const char byte : text) read_reasoning(byte, out, answer);
}

void ReasoningParser::read_reasoning(char byte, ReplyEvents& out, std::string& answer) {
  const auto [text, marker] = ends_.push(byte);
  append(out, ReplyEvent::Kind::kReasoning, text);
  if (marker.empty()) return;
  awaits_closer_ = marker != syntax_->closer;
  if (awaits_closer_) answer += marker;
  state_ = State::kAnswer;
}

}  // namespace tenon
