#include "frontend/reply_outline.h"

#include <algorithm>
#include "frontend/call_outline.h"

namespace tenon {
namespace {

using enum Outline::Filling;

// What the answer may be.
struct Answer {
  std::span<const Tool> tools;
  bool must_call = false;
  bool has_format = false;
  bool is_json = false;

  bool is_free() const { return !must_call && !has_format; }

  // Its passage, without the calls.
  int add_to(Outline& outline, bool follows_reasoning) const {
    if (is_free()) return outline.add(kAnyText, true);
    const int passage = outline.add(must_call || (is_json && follows_reasoning) ? kSpaces : kNothing);
    if (has_format) outline.connect_by_value(passage, 0, outline.add(kNothing, true));
    return passage;
  }
};

void draw_reply(Outline& outline, const ReplyRules& rules, const Answer& wanted) {
  const bool may_reason = rules.reasoning != nullptr && rules.thinking != Thinking::kClosed;
  const int answer = wanted.add_to(outline, may_reason);
  const int reasoning = may_reason ? outline.add(kAnyText, !wanted.must_call) : answer;
  if (may_reason) outline.connect(reasoning, rules.reasoning->closer, answer);
  if (!wanted.tools.empty()) {
    const int after =
        wanted.is_free() ? answer : outline.add(rules.parallel_calls ? kSpaces : kNothing, true);
    const CallOutline calls(outline, rules, wanted.tools, wanted.must_call, after);
    calls.allow_from(answer);
    if (after != answer && rules.parallel_calls) calls.allow_from(after);
    if (may_reason) calls.allow_marked_from(reasoning);
  }
  outline.begin_like(rules.thinking == Thinking::kOpen ? reasoning : answer);
  if (may_reason && rules.thinking == Thinking::kUndecided)
    outline.connect(0, rules.reasoning->opener, reasoning);
}

// Any number of messages of free text, and then the answer or one call.
void draw_harmony(Outline& outline, const ReplyRules& rules, const Answer& wanted) {
  using namespace harmony;
  const int header = outline.add(kNothing);
  const int channel = outline.add(kNothing);
  const int started = outline.add(kNothing);
  const int ended = outline.add(kNothing);
  const int text = outline.add(kAnyText, !wanted.must_call);
  outline.connect(ended, kStart, started);
  outline.connect(started, "assistant", header);
  outline.connect(header, kChannel, channel);
  outline.connect(text, kEnd, ended);
  outline.connect(text, kStart, started);
  outline.connect(text, kChannel, channel);
  const auto allow_channel = [&](std::string_view name, int body) {
    outline.connect(channel, fmt::format("{}{}", name, kMessage), body);
  };
  // Without a reasoning parser, that channel is content too.
  if (rules.reasoning != nullptr || wanted.is_free()) allow_channel("analysis", text);
  if (wanted.is_free()) allow_channel("commentary", text);
  const int answer = wanted.is_free() ? text : wanted.add_to(outline, true);
  if (!wanted.must_call) allow_channel("final", answer);
  if (wanted.is_json) allow_channel(fmt::format("final {}json", kConstrain), answer);
  if (!wanted.tools.empty()) {
    const CallOutline calls(outline, rules, wanted.tools, wanted.must_call, outline.add(kNothing, true));
    calls.allow_from(header);
    calls.allow_after_channel(channel);
  }
  outline.begin_like(rules.thinking == Thinking::kUndecided ? header
                     : rules.thinking == Thinking::kOpen    ? text
                     : wanted.must_call                     ? ended
                                                            : answer);
}

}  // namespace

void outline_reply(const ReplyRules& rules, std::span<const Tool> tools, bool must_call,
                   std::optional<OutputFormat>& format) {
  const Answer wanted{tools, must_call, format.has_value(), format && format->is_json()};
  if (wanted.is_free() && std::ranges::none_of(tools, &Tool::is_strict)) return;
  const bool is_context_free = format && format->source.is_context_free();
  if (is_context_free && !tools.empty()) {
    throw RequestError(format->top_field(), "{} leaves no way to call a tool: set tool_choice to \"none\"",
                       format->field);
  }
  if (!format) format = {.field = "tools"};
  Outline outline(format->source);
  if (rules.is_harmony() && !is_context_free) {
    draw_harmony(outline, rules, wanted);
  } else {
    draw_reply(outline, rules, wanted);
  }
}

}  // namespace tenon
