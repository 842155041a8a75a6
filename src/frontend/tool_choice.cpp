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

void require_calls(const Field& request, const std::vector<Tool>& tools, ReplyRules& rules,
                   GenerationRequest& generation) {
  const Field choice = request["tool_choice"];
  const Tool* only = choice.equals(R"("required")") ? nullptr : &named_tool(choice, tools);
  if (tools.empty()) choice.reject("is \"required\", but there are no tools");
  // response_format is about the content, and such a reply has none.
  if (generation.format && generation.format->top_field() != "response_format") {
    choice.reject("forces a call, so {} cannot apply: leave one of them out", generation.format->field);
  }
  const Json schema = only != nullptr ? arguments_schema(*only) : calls_schema(tools, rules.parallel_calls);
  generation.format = OutputFormat::of(grammar::Format::Kind::kJsonSchema, schema.dump(), "tools");
  rules.calls = only != nullptr ? &kNamedCall : &kRequiredCalls;
  if (only != nullptr) rules.tools = {std::string(only->name)};
}

// Returns whether the model may choose.
bool read_tool_choice(const Frontend& frontend, const Field& request, const std::vector<Tool>& tools,
                      ReplyRules& rules, GenerationRequest& generation) {
  const Field choice = request["tool_choice"];
  request["parallel_tool_calls"].read(rules.parallel_calls);
  if (choice.equals(R"("none")")) return false;
  if (choice && !choice.equals(R"("auto")")) {
    require_calls(request, tools, rules, generation);
    return false;
  }
  if (tools.empty()) return false;

  if (!frontend.options().enable_auto_tool_choice) {
    (choice ? choice : request["tools"])
        .reject(
            "leaves the choice to the model, and \"auto\" tool choice requires the server to be started with "
            "--enable-auto-tool-choice and --tool-call-parser. Without them, set tool_choice to \"none\", "
            "\"required\" or one function");
  }
  rules.calls = &tool_syntax(frontend.options().tool_call_parser);
  for (const Tool& tool : tools) rules.tools.emplace_back(tool.name);
  std::ranges::sort(rules.tools);
  return true;
}

}  // namespace

void check_parser_options(const FrontendOptions& options) {
  if (!options.reasoning_parser.empty()) reasoning_syntax(options.reasoning_parser);
  if (!options.tool_call_parser.empty()) {
    tool_syntax(options.tool_call_parser);
  } else if (options.enable_auto_tool_choice) {
    throw UsageError(
        "--enable-auto-tool-choice needs --tool-call-parser, such as hermes, llama3_json or mistral");
  }
}

ReplyRules read_reply_rules(const Frontend& frontend, const Field& request, GenerationRequest& generation,
                            WorkLease& lease) {
  ReplyRules rules;
  const std::vector<Tool> tools = read_tools(request);
  if (!tools.empty()) lease.borrow(bytes_to_render(request["tools"].json()), "tools");
  const bool may_choose = read_tool_choice(frontend, request, tools, rules, generation);
  request["include_reasoning"].read(rules.include_reasoning);
  std::vector<std::string_view> markers;
  if (rules.calls != nullptr) markers = rules.calls->markers();
  if (const std::optional<Thinking> thinking = thinking_after_prompt(frontend, request, generation)) {
    rules.reasoning = &reasoning_syntax(frontend.options().reasoning_parser);
    rules.thinking = *thinking;
    markers.insert(markers.end(), {rules.reasoning->opener, rules.reasoning->closer});
  }
  outline_reply(rules, may_choose ? tools : std::span<const Tool>(), generation.format);
  const Tokenizer& tokenizer = frontend.tokenizer_for("messages");
  for (const std::string_view marker : markers) {
    for (const TokenId token : tokenizer.added_tokens_in(marker)) {
      if (tokenizer.is_special(token)) generation.marker_tokens.push_back(token);
    }
  }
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
