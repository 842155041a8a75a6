#include "frontend/reply_outline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

namespace tenon {
namespace {

using grammar::Format;
using grammar::Passage;
using enum Passage::Filling;
using Form = ToolSyntax::Form;

class Outline {
 public:
  explicit Outline(grammar::Source& source) : source_(source) { source_.passages = {{}}; }

  int add(Passage::Filling filling, bool may_end = false) {
    source_.passages.push_back({filling, may_end});
    return static_cast<int>(source_.passages.size()) - 1;
  }
  void connect(int from, std::string_view marker, int to) {
    source_.passages[from].exits.push_back({.marker = std::string(marker), .next = to});
  }
  void connect_by_value(int from, int format, int to) {
    source_.passages[from].exits.push_back({"", format, to});
  }

  // A passage from which these markers, with any white space around them, lead to `last`.
  int leading_to(std::initializer_list<std::string_view> markers, int last) {
    for (const std::string_view marker : std::views::reverse(markers)) {
      const int before = add(kSpaces);
      connect(before, marker, std::exchange(last, before));
    }
    return last;
  }

  int arguments_of(const Tool& tool, int last) {
    const std::string text = tool.is_strict ? arguments_schema(tool).dump() : R"({"type": "object"})";
    source_.formats.push_back(
        {Format::Kind::kJsonSchema, text, fmt::format("the parameters of {}", tool.name)});
    const int before = add(kSpaces);
    connect_by_value(before, static_cast<int>(source_.formats.size()) - 1, last);
    return before;
  }

  void begin_like(int passage) { source_.passages.front() = Passage(source_.passages[passage]); }
  Passage& passage(int index) { return source_.passages[index]; }

 private:
  grammar::Source& source_;
};

std::string quoted(std::string_view name) { return Json(name).dump(); }

// The calls of one family of models. After each, the reply is at `after`.
class Calls {
 public:
  Calls(Outline& outline, const ToolSyntax& syntax, std::span<const Tool> tools, int after)
      : outline_(outline), syntax_(syntax), tools_(tools) {
    const int closed = syntax.form == Form::kListOrArgs ? outline.add(kSpaces)
                       : syntax.closer.empty()          ? after
                                                        : outline.leading_to({syntax.closer}, after);
    const int brace = outline.leading_to({"}"}, closed);
    const int name = outline.add(kSpaces);
    const std::string_view key = syntax.form == Form::kUnmarked ? R"("parameters")" : R"("arguments")";
    for (const Tool& tool : tools) {
      after_names_.push_back(outline.leading_to({",", key, ":"}, outline.arguments_of(tool, brace)));
      outline.connect(name, quoted(tool.name), after_names_.back());
    }
    inside_ = outline.leading_to({R"("name")", ":"}, name);
    opened_ = outline.leading_to({"{"}, inside_);
    if (syntax.form == Form::kUnmarked) outline.connect(after, ";", after);
    if (syntax.form != Form::kListOrArgs) return;
    outline.connect(closed, ",", opened_);
    outline.connect(closed, "]", after);
    opened_ = outline.leading_to({"["}, opened_);
    for (const Tool& tool : tools)
      outline.connect(opened_, tool.name,
                      outline.leading_to({kArgumentsMarker}, outline.arguments_of(tool, after)));
  }

  void allow_marked_from(int passage) const { outline_.connect(passage, syntax_.opener, opened_); }

  // In any text, an object is a call only once it has named a tool.
  void allow_from(int passage) const {
    allow_marked_from(passage);
    if (syntax_.form != Form::kUnmarked) return;
    if (outline_.passage(passage).filling != kAnyText) return outline_.connect(passage, "{", inside_);
    for (size_t index = 0; index < tools_.size(); ++index) {
      for (const char* start : {R"({"name": )", R"({"name":)"})
        outline_.connect(passage, start + quoted(tools_[index].name), after_names_[index]);
    }
  }

 private:
  Outline& outline_;
  const ToolSyntax& syntax_;
  std::span<const Tool> tools_;
  std::vector<int> after_names_;
  int inside_ = 0;  // a call's brace
  int opened_ = 0;  // by the marker
};

}  // namespace

void outline_reply(const ReplyRules& rules, std::span<const Tool> optional_tools,
                   std::optional<OutputFormat>& format) {
  const bool has_content_format = format.has_value();
  if (!format && std::ranges::none_of(optional_tools, &Tool::is_strict)) return;
  if (!format) format = {.field = "tools"};
  if (has_content_format && format->source.is_context_free() && !optional_tools.empty()) {
    throw RequestError(format->top_field(), "{} leaves no way to call a tool: set tool_choice to \"none\"",
                       format->field);
  }
  const bool is_json = has_content_format && format->is_json();
  const bool may_reason = rules.reasoning != nullptr && rules.thinking != Thinking::kClosed;

  Outline outline(format->source);
  const int answer = has_content_format ? outline.add(is_json && may_reason ? kSpaces : kNothing)
                                        : outline.add(kAnyText, true);
  if (has_content_format) outline.connect_by_value(answer, 0, outline.add(kNothing, true));
  const int reasoning = may_reason ? outline.add(kAnyText, true) : answer;
  if (may_reason) outline.connect(reasoning, rules.reasoning->closer, answer);
  if (!optional_tools.empty()) {
    const int after = has_content_format ? outline.add(kSpaces, true) : answer;
    const Calls calls(outline, *rules.calls, optional_tools, after);
    calls.allow_from(answer);
    if (after != answer && rules.parallel_calls) calls.allow_from(after);
    if (may_reason) calls.allow_marked_from(reasoning);
  }
  outline.begin_like(rules.thinking == Thinking::kOpen ? reasoning : answer);
  if (!may_reason || rules.thinking != Thinking::kUndecided) return;
  outline.connect(0, rules.reasoning->opener, reasoning);
  if (!rules.reasoning->answer_opener.empty()) outline.connect(0, rules.reasoning->answer_opener, answer);
}

}  // namespace tenon
