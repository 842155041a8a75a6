#include "text/tools/syntax.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/error.h"

namespace tenon {
namespace {

using Form = ToolSyntax::Form;

constexpr auto kToolSyntaxes = std::to_array<ToolSyntax>({
    {"hermes", Form::kObjects, "<tool_call>", "</tool_call>"},
    {"llama3_json", Form::kUnmarked, "<|python_tag|>"},
    {"llama4_json", Form::kUnmarked, "<|python_tag|>"},
    {.name = "mistral", .form = Form::kListOrArgs, .opener = "[TOOL_CALLS]", .short_ids = true},
});

constexpr auto kReasoningSyntaxes = std::to_array<ReasoningSyntax>({
    {"deepseek_r1", "<think>", "</think>", true},
    {"deepseek_v3", "<think>", "</think>"},
    {"gemma4", "<|channel>thought", "<channel|>"},
    {"glm45", "<think>", "</think>"},
    {"mistral", "[THINK]", "[/THINK]"},
    {"olmo3", "<think>", "</think>", true},
    {.name = "openai_gptoss",
     .opener = "<|channel|>analysis<|message|>",
     .closer = "<|end|><|start|>assistant<|channel|>final<|message|>",
     .answer_opener = "<|channel|>final<|message|>",
     .telltale = "<|channel|>"},
    {"qwen3", "<think>", "</think>"},
    {"seed_oss", "<seed:think>", "</seed:think>"},
    {"step3", "<think>", "</think>", true},
});

std::vector<std::string_view> names_of(const auto& table) {
  std::vector<std::string_view> names;
  names.reserve(table.size());
  for (const auto& syntax : table) names.push_back(syntax.name);
  return names;
}

const auto& find(const auto& table, std::string_view flag, std::string_view name) {
  std::string known;
  for (const auto& syntax : table) {
    if (syntax.name == name) return syntax;
    known.append(known.empty() ? "" : ", ").append(syntax.name);
  }
  throw UsageError("{} {:.100} is not a parser that Tenon has. It has: {}", flag, name, known);
}

}  // namespace

std::vector<std::string_view> ToolSyntax::markers() const {
  if (form == Form::kListOrArgs) return {opener, kArgumentsMarker, kCallIdMarker};
  std::vector<std::string_view> both{opener, closer};
  std::erase(both, "");
  return both;
}

const ToolSyntax& tool_syntax(std::string_view name) {
  return find(kToolSyntaxes, "--tool-call-parser", name);
}

const ReasoningSyntax& reasoning_syntax(std::string_view name) {
  return find(kReasoningSyntaxes, "--reasoning-parser", name);
}

std::vector<std::string_view> tool_parser_names() { return names_of(kToolSyntaxes); }
std::vector<std::string_view> reasoning_parser_names() { return names_of(kReasoningSyntaxes); }

}  // namespace tenon
