#include "text/tools/reply_parser.h"

namespace tenon {

ReplyParser::ReplyParser(const ReplyRules& rules) : rules_(&rules) {
  if (rules.is_harmony()) {
    messages_.emplace(rules);
    return;
  }
  if (rules.reasoning != nullptr) reasoning_.emplace(*rules.reasoning, rules.thinking, rules.calls);
  if (rules.calls != nullptr) answer_.emplace(rules);
}

ReplyEvents ReplyParser::push(std::string_view text, bool is_last) {
  using Kind = ReplyEvent::Kind;
  ReplyEvents found;
  std::string answer = reasoning_ ? reasoning_->push(text, found) : std::string(text);
  if (reasoning_ && is_last) answer += reasoning_->finish(found);
  if (messages_) {
    messages_->push(answer, found);
    if (is_last) messages_->finish(found);
  } else if (answer_) {
    answer_->push(answer, found);
    if (is_last) answer_->finish(found);
  } else {
    append(found, Kind::kContent, answer);
  }

  ReplyEvents kept;
  const auto keep_content = [&](std::string_view content, bool is_end) {
    append(kept, Kind::kContent, reasoning_ ? reasoning_->without_late_closer(content, is_end) : content);
  };
  for (const auto& [kind, part] : found) {
    keep_content(kind == Kind::kContent ? part : "", kind == Kind::kCall);
    if (kind == Kind::kCall) {
      drops_call_ = calls_ > 0 && !rules_->parallel_calls;
      if (!drops_call_) ++calls_;
    }
    const bool wanted =
        kind == Kind::kReasoning ? rules_->include_reasoning : kind != Kind::kContent && !drops_call_;
    if (wanted) append(kept, kind, part);
  }
  keep_content("", is_last);
  return kept;
}

}  // namespace tenon
