#include "text/tools/syntax.h"

#include <algorithm>
#include <array>
#include <string>

#include <span>
#include "base/error.h"

namespace tenon {
namespace {

using Form = ToolSyntax::Form;

constexpr auto kToolSyntaxes = std::to_array<ToolSyntax>({
    {"gemma4", Form::kGemma, "<|tool_call>", "<tool_call|>"},
    {"glm45", Form::kGlmTags, "<tool_call>", glm::kCallEnd},
    {"glm47", Form::kGlmTags, "<tool_call>", glm::kCallEnd},
    {"granite", Form::kMarkedList, "<|tool_call|>", "</tool_call>", "<tool_call>"},
    {"granite4", Form::kObjects, "<tool_call>", "</tool_call>"},
    {"hermes", Form::kObjects, "<tool_call>", "</tool_call>"},
    {"llama3_json", Form::kUnmarked, "<|python_tag|>"},
    {"llama4_json", Form::kUnmarked, "<|python_tag|>"},
    {"llama4_pythonic", Form::kPython, "<|python_start|>", "<|python_end|>", "<|python_tag|>"},
    {.name = "mistral", .form = Form::kListOrArgs, .opener = "[TOOL_CALLS]", .short_ids = true},
    {"openai", Form::kHarmony},
    {"pythonic", Form::kPython, "<|python_start|>", "<|python_end|>", "<|python_tag|>"},
    {"qwen3_coder", Form::kQwenTags, "<tool_call>", "</tool_call>"},
    {"qwen3_xml", Form::kQwenTags, "<tool_call>", "</tool_call>"},
});

constexpr auto kReasoningSyntaxes = std::to_array<ReasoningSyntax>({
    {"deepseek_r1", "<think>", "</think>", true},
    {"deepseek_v3", "<think>", "</think>"},
    {"gemma4", "<|channel>thought", "<channel|>"},
    {"glm45", "<think>", "</think>"},
    {"glm47", "<think>", "</think>"},
    {"mistral", "[THINK]", "[/THINK]"},
    {"olmo3", "<think>", "</think>", true},
    {.name = "openai_gptoss",
     .opener = "<|channel|>analysis<|message|>",
     .closer = "<|end|><|start|>assistant<|channel|>final<|message|>",
     .is_harmony = true},
    {"qwen3", "<think>", "</think>"},
    {"seed_oss", "<seed:think>", "</seed:think>"},
    {"step3", "<think>", "</think>", true},
});

// A template that has all of these texts is for that parser. The first to fit is taken.
struct Telltale {
  std::string_view parser;
  std::array<std::string_view, 3> texts;
};

constexpr auto kToolTelltales = std::to_array<Telltale>({
    {"openai", {harmony::kChannel, harmony::kMessage}},
    {"gemma4", {"<|tool_call>"}},
    {"glm45", {"<tool_call>", glm::kKey}},
    {"qwen3_coder", {"<tool_call>", qwen::kFunction, qwen::kParameter}},
    {"granite", {"<|tool_call|>", "<|start_of_role|>"}},
    {"mistral", {"[TOOL_CALLS]"}},
    {"hermes", {"<tool_call>", "arguments"}},
    {"pythonic", {"[func_name1("}},
    {"llama3_json", {"<|start_header_id|>", R"("parameters": )"}},
});

constexpr auto kReasoningTelltales = std::to_array<Telltale>({
    {"openai_gptoss", {harmony::kChannel, harmony::kMessage}},
    {"gemma4", {"<|channel>"}},
    {"mistral", {"[THINK]"}},
    {"seed_oss", {"<seed:think>"}},
    {"glm45", {"<think>", glm::kKey}},
    {"qwen3", {"<think>"}},
    {"qwen3", {"</think>"}},
});

std::string_view first_to_fit(std::span<const Telltale> table, const Mentions& mentions) {
  for (const auto& [parser, texts] : table) {
    if (std::ranges::all_of(texts, [&](std::string_view text) { return text.empty() || mentions(text); }))
      return parser;
  }
  return {};
}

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
  std::vector<std::string_view> all{opener, closer, other_opener};
  std::erase(all, "");
  if (form == Form::kListOrArgs) all.insert(all.end(), {mistral::kArguments, mistral::kCallId});
  if (form == Form::kQwenTags)
    all.insert(all.end(), {qwen::kFunction, qwen::kFunctionEnd, qwen::kParameter, qwen::kParameterEnd});
  if (form == Form::kGlmTags) all.insert(all.end(), {glm::kKey, glm::kKeyEnd, glm::kValue, glm::kValueEnd});
  if (form == Form::kGemma) all.push_back(gemma::kQuote);
  if (form == Form::kHarmony) all.assign(harmony::kMarkers.begin(), harmony::kMarkers.end());
  return all;
}

const ToolSyntax& tool_syntax(std::string_view name) {
  return find(kToolSyntaxes, "--tool-call-parser", name);
}

const ReasoningSyntax& reasoning_syntax(std::string_view name) {
  return find(kReasoningSyntaxes, "--reasoning-parser", name);
}

std::vector<std::string_view> tool_parser_names() { return names_of(kToolSyntaxes); }
std::vector<std::string_view> reasoning_parser_names() { return names_of(kReasoningSyntaxes); }

std::string_view tool_parser_for(const Mentions& mentions) { return first_to_fit(kToolTelltales, mentions); }

std::string_view reasoning_parser_for(const Mentions& mentions) {
  return first_to_fit(kReasoningTelltales, mentions);
}

}  // namespace tenon
