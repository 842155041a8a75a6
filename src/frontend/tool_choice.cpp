#include "frontend/tool_choice.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "frontend/prompt/conversation.h"
#include "frontend/reasoning.h"
#include "frontend/reply_outline.h"

namespace tenon {
namespace {

// Mends the references of a schema that is no longer the root, but lies at `place`.
void move_references(Json& schema, const std::string& place) {
  if (!schema.is_structured()) return;
  for (Json& member : schema) move_references(member, place);
  const auto reference = schema.find("$ref");
  if (reference == schema.end() || !reference->is_string()) return;
  auto& target = reference->get_ref<std::string&>();
  if (target.starts_with('#')) target.replace(0, 1, place);
}

// [{"name": ..., "parameters": ...}, ...]. Each tool keeps its own definitions, whose names may clash.
Json calls_schema(const std::vector<Tool>& tools, bool parallel) {
  Json call =
      parse_json(R"({"type": "object", "required": ["name", "parameters"], "additionalProperties": false})",
                 "the schema");
  Json schema = parse_json(R"({"type": "array", "minItems": 1})", "the schema");
  if (!parallel) schema["maxItems"] = 1;
  for (size_t i = 0; i < tools.size(); ++i) {
    const std::string key = fmt::format("tool_{}", i);
    move_references(schema["$defs"][key] = arguments_schema(tools[i]), "#/$defs/" + key);
    call["properties"]["name"]["const"] = tools[i].name;
    call["properties"]["parameters"]["$ref"] = "#/$defs/" + key;
    schema["items"]["anyOf"].push_back(call);
  }
  return schema;
}

const Tool& named_tool(const Field& choice, const std::vector<Tool>& tools) {
  if (!choice.json().is_object() || (choice["type"] && choice["type"].text() != "function")) {
    choice.reject(
        R"(must be "none", "auto", "required" or {{"type": "function", "function": {{"name": ...}}}})");
  }
  const std::string_view name = choice["function"]["name"].text();
  const auto found = std::ranges::find(tools, name, &Tool::name);
  if (found == tools.end()) choice.reject("names {:.100}, which is not among the tools", name);
  return *found;
}

// Whether the format can write the tool's name, which only JSON puts in quotes.
bool can_name(const ToolSyntax& syntax, const Tool& tool) {
  using enum ToolSyntax::Form;
  return syntax.form == kObjects || syntax.form == kUnmarked || syntax.form == kMarkedList ||
         std::ranges::all_of(tool.name, is_in_name);
}

// Leaves in `tools` those that may be called. A model of no known format gets plain JSON as the reply's
// format.
void require_calls(const Frontend& frontend, const Field& request, std::vector<Tool>& tools,
                   ReplyRules& rules, GenerationRequest& generation) {
  const Field choice = request["tool_choice"];
  rules.is_named = !choice.equals(R"("required")");
  if (rules.is_named) tools = {named_tool(choice, tools)};
  if (tools.empty()) choice.reject("is \"required\", but there are no tools");
  // response_format is about the content, and such a reply has none.
  if (generation.format && generation.format->top_field() != "response_format") {
    choice.reject("forces a call, so {} cannot apply: leave one of them out", generation.format->field);
  }
  generation.format.reset();
  rules.parallel_calls &= !rules.is_named;
  if (const std::string& parser = frontend.options().tool_call_parser; !parser.empty()) {
    rules.calls = &tool_syntax(parser);
    const auto unfit =
        std::ranges::find_if(tools, [&](const Tool& tool) { return !can_name(*rules.calls, tool); });
    if (unfit == tools.end()) return;
    request["tools"].reject(
        "has the name {:.100}, which this model's calls cannot hold: use letters, digits, _ and -",
        unfit->name);
  }
  const Json schema =
      rules.is_named ? arguments_schema(tools.front()) : calls_schema(tools, rules.parallel_calls);
  generation.format = OutputFormat::of(grammar::Format::Kind::kJsonSchema, schema.dump(), "tools");
  rules.calls = rules.is_named ? &kNamedCall : &kRequiredCalls;
}

void allow_calls(const Frontend& frontend, const Field& request, ReplyRules& rules) {
  const FrontendOptions& options = frontend.options();
  if (!options.enable_auto_tool_choice || options.tool_call_parser.empty()) {
    (request["tool_choice"] ? request["tool_choice"] : request["tools"])
        .reject(
            "leaves the choice to the model, and this server does not know how the model writes its calls, "
            "or was told not to "
            "read them. \"auto\" tool choice then requires "
            "--enable-auto-tool-choice and --tool-call-parser. Without them, set tool_choice to \"none\", "
            "\"required\" or one function");
  }
  rules.calls = &tool_syntax(options.tool_call_parser);
}

// Has the reply's text keep those of the parsers' markers that are special tokens.
void show_markers(const Tokenizer& tokenizer, const ReplyRules& rules, GenerationRequest& generation) {
  std::vector<std::string_view> markers;
  if (rules.calls != nullptr) markers = rules.calls->markers();
  if (rules.reasoning != nullptr)
    markers.insert(markers.end(), {rules.reasoning->opener, rules.reasoning->closer});
  if (rules.is_harmony()) markers.insert(markers.end(), harmony::kMarkers.begin(), harmony::kMarkers.end());
  for (const std::string_view marker : markers) {
    for (const TokenId token : tokenizer.added_tokens_in(marker)) {
      if (tokenizer.is_special(token)) generation.marker_tokens.push_back(token);
    }
  }
}

}  // namespace

ReplyRules read_reply_rules(const Frontend& frontend, const Field& request, GenerationRequest& generation,
                            WorkLease& lease) {
  ReplyRules rules;
  std::vector<Tool> tools = read_tools(request);
  if (!tools.empty()) lease.borrow(bytes_to_render(request["tools"].json()), "tools");
  request["parallel_tool_calls"].read(rules.parallel_calls);
  request["include_reasoning"].read(rules.include_reasoning);
  const Field choice = request["tool_choice"];
  const bool must_call = choice && !choice.equals(R"("auto")") && !choice.equals(R"("none")");
  if (choice.equals(R"("none")")) tools.clear();
  if (must_call) {
    require_calls(frontend, request, tools, rules, generation);
  } else if (!tools.empty()) {
    allow_calls(frontend, request, rules);
  }
  for (const Tool& tool : tools) {
    rules.tools.emplace_back(tool.name);
    if (rules.calls->needs_types() && tool.parameters)
      rules.parameters.emplace(tool.name, ParameterTypes::of(tool.parameters.json()));
  }
  std::ranges::sort(rules.tools);
  if (const std::optional<Thinking> thinking = thinking_after_prompt(frontend, request, generation)) {
    rules.reasoning = &reasoning_syntax(frontend.options().reasoning_parser);
    rules.thinking = *thinking;
  }
  // Forced calls in plain JSON are a format like any other.
  if (must_call && generation.format) tools.clear();
  outline_reply(rules, tools, must_call && !tools.empty(), generation.format);
  show_markers(frontend.tokenizer_for("messages"), rules, generation);
  return rules;
}

void refuse_chat_fields(const Field& request) {
  const auto refuse = [&](std::string_view name, std::initializer_list<std::string_view> neutral) {
    const Field field = request[name];
    if (!field || std::ranges::any_of(neutral, [&](auto value) { return field.equals(value); })) return;
    field.reject("applies only to chat: send messages to /v1/chat/completions, or leave it out");
  };
  refuse("tools", {"[]"});
  refuse("tool_choice", {R"("none")", R"("auto")"});
  refuse("reasoning_effort", {});
  refuse("include_reasoning", {"true"});
}

}  // namespace tenon
