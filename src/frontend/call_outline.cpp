#include "frontend/call_outline.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tenon {
namespace {

using enum Outline::Filling;
using Form = ToolSyntax::Form;
using Notation = grammar::Format::Notation;

std::string quoted(std::string_view name) { return Json(name).dump(); }

Notation notation_of(Form form) {
  switch (form) {
    case Form::kQwenTags:
      return Notation::kQwenTags;
    case Form::kGlmTags:
      return Notation::kGlmTags;
    case Form::kGemma:
      return Notation::kGemma;
    case Form::kPython:
      return Notation::kPython;
    default:
      return Notation::kJson;
  }
}

}  // namespace

CallOutline::CallOutline(Outline& outline, const ReplyRules& rules, std::span<const Tool> tools,
                         bool is_strict, int after)
    : outline_(outline),
      syntax_(*rules.calls),
      tools_(tools),
      is_strict_(is_strict),
      is_parallel_(rules.parallel_calls),
      after_(after) {
  if (syntax_.form == Form::kHarmony) {
    draw_harmony();
  } else if (syntax_.form == Form::kPython) {
    draw_python();
  } else if (notation_of(syntax_.form) != Notation::kJson) {
    draw_tags();
  } else {
    draw_json();
  }
}

void CallOutline::allow_from(int passage) const {
  allow_marked_from(passage);
  for (const auto& [marker, next] : outline_.takes_any_text(passage) ? in_text_ : unmarked_)
    outline_.connect(passage, marker, next);
}

void CallOutline::allow_marked_from(int passage) const {
  for (const std::string_view opener : {syntax_.opener, syntax_.other_opener}) {
    if (!opener.empty()) outline_.connect(passage, opener, opened_);
  }
}

void CallOutline::allow_after_channel(int passage) const {
  outline_.connect(passage, "commentary to=functions.", opened_);
}

void CallOutline::draw_json() {
  const bool is_list = syntax_.form == Form::kListOrArgs || syntax_.form == Form::kMarkedList;
  const int closed = is_list                  ? outline_.add(kSpaces)
                     : syntax_.closer.empty() ? after_
                                              : outline_.leading_to({syntax_.closer}, after_);
  const int brace = outline_.leading_to({"}"}, closed);
  const int name = outline_.add(kSpaces);
  const bool is_unmarked = syntax_.form == Form::kUnmarked;
  for (const Tool& tool : tools_) {
    const int named = outline_.leading_to({",", is_unmarked ? R"("parameters")" : R"("arguments")", ":"},
                                          arguments_of(tool, brace));
    outline_.connect(name, quoted(tool.name), named);
    if (!is_unmarked) continue;
    for (const char* start : {R"({"name": )", R"({"name":)"})
      in_text_.emplace_back(start + quoted(tool.name), named);
  }
  const int inside = outline_.leading_to({R"("name")", ":"}, name);
  opened_ = outline_.leading_to({"{"}, inside);
  if (is_unmarked) unmarked_.emplace_back("{", inside);
  if (is_unmarked && is_parallel_) {
    const int separated = outline_.takes_any_text(after_) ? after_ : outline_.leading_to({"{"}, inside);
    outline_.connect(after_, ";", separated);
  }
  if (!is_list) return;
  if (is_parallel_) outline_.connect(closed, ",", opened_);
  outline_.connect(closed, "]", after_);
  opened_ = outline_.leading_to({"["}, opened_);
  if (syntax_.form != Form::kListOrArgs) return;

  for (const Tool& tool : tools_)
    outline_.connect(opened_, fmt::format("{}{}", tool.name, mistral::kArguments),
                     arguments_of(tool, after_));
}

// Qwen's, GLM's and Gemma's, which have one call between an opener and a closer.
void CallOutline::draw_tags() {
  const bool is_qwen = syntax_.form == Form::kQwenTags;
  const int end = is_qwen ? outline_.leading_to({qwen::kFunctionEnd, syntax_.closer}, after_)
                          : outline_.leading_to({syntax_.closer}, after_);
  const int name = outline_.add(kNothing);
  for (const Tool& tool : tools_)
    outline_.connect(name, fmt::format("{}{}", tool.name, is_qwen ? ">" : ""), arguments_of(tool, end));
  opened_ = syntax_.form == Form::kGlmTags
                ? name
                : outline_.leading_to({is_qwen ? qwen::kFunction : gemma::kCall}, name);
  if (is_qwen) in_text_.emplace_back(qwen::kFunction, name);
}

void CallOutline::draw_python() {
  const int name = outline_.add(kSpaces);
  const int closed = outline_.add(kSpaces);
  if (is_parallel_) outline_.connect(closed, ",", name);
  outline_.connect(closed, "]", after_);
  outline_.connect(closed, fmt::format("]{}", syntax_.closer), after_);
  const int end = outline_.leading_to({")"}, closed);
  for (const Tool& tool : tools_) {
    in_text_.emplace_back(fmt::format("[{}(", tool.name), arguments_of(tool, end));
    outline_.connect(name, fmt::format("{}(", tool.name), in_text_.back().second);
  }
  opened_ = outline_.leading_to({"["}, name);
  unmarked_.emplace_back("[", name);
}

// The recipient stands after the channel or before it, and the type of the content may follow.
void CallOutline::draw_harmony() {
  using namespace harmony;
  opened_ = outline_.add(kNothing);
  const int before_channel = outline_.add(kNothing);
  for (const Tool& tool : tools_) {
    const int arguments = arguments_of(tool, after_);
    const int addressed = outline_.add(kNothing);
    for (const std::string& type : {std::string(), std::string(" json"), fmt::format("{}json", kConstrain),
                                    fmt::format(" {}json", kConstrain)})
      outline_.connect(addressed, fmt::format("{}{}", type, kMessage), arguments);
    outline_.connect(opened_, tool.name, addressed);
    outline_.connect(before_channel, fmt::format("{}{}commentary", tool.name, kChannel), addressed);
  }
  unmarked_.emplace_back(" to=functions.", before_channel);
}

int CallOutline::arguments_of(const Tool& tool, int last) {
  const Notation notation = notation_of(syntax_.form);
  // Between tags, a value of any type is written as some string would be.
  const bool is_bare = notation == Notation::kQwenTags || notation == Notation::kGlmTags;
  const std::string schema = is_strict_ || tool.is_strict ? arguments_schema(tool).dump()
                             : is_bare ? R"({"type": "object", "additionalProperties": {"type": "string"}})"
                                       : R"({"type": "object"})";
  return outline_.leading_to(
      {grammar::Format::Kind::kJsonSchema, schema, fmt::format("the parameters of {}", tool.name), notation},
      notation == Notation::kGemma ? kNothing : kSpaces, last);
}

}  // namespace tenon
