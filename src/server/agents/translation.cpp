#include "server/agents/translation.h"

#include <array>

namespace tenon {
namespace {

constexpr std::array kSharedFields{"temperature",
                                   "top_p",
                                   "top_k",
                                   "min_p",
                                   "presence_penalty",
                                   "frequency_penalty",
                                   "repetition_penalty",
                                   "logit_bias",
                                   "allowed_token_ids",
                                   "bad_words",
                                   "seed",
                                   "stop",
                                   "stop_token_ids",
                                   "include_stop_str_in_output",
                                   "min_tokens",
                                   "ignore_eos",
                                   "skip_special_tokens",
                                   "truncate_prompt_tokens",
                                   "priority",
                                   "cache_salt",
                                   "structured_outputs",
                                   "guided_json",
                                   "guided_regex",
                                   "guided_choice",
                                   "guided_grammar",
                                   "guided_whitespace_pattern",
                                   "include_reasoning",
                                   "chat_template_kwargs",
                                   "mm_processor_kwargs",
                                   "media_io_kwargs"};

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

}  // namespace

Translation::Translation(const Field& body, const std::string& conversation)
    : chat_({{"messages", Json::array()}}) {
  for (const char* name : kSharedFields) copy(name, body[name]);
  names_.add("messages", conversation);
  names_.add("prompt", conversation);
}

void Translation::copy(const std::string& name, const Field& origin) {
  if (origin) set(name, origin.json(), origin);
}

void Translation::set(const std::string& name, Json value, const Field& origin) {
  chat_[name] = std::move(value);
  names_.add(name, origin.path());
}

void Translation::set_template_argument(const std::string& name, Json value) {
  if (!chat()["chat_template_kwargs"][name]) chat_["chat_template_kwargs"][name] = std::move(value);
}

void Translation::set_max_tokens(const Field& origin) {
  if (origin && origin.as<int>() < 1) origin.reject_type("at least 1");
  copy("max_tokens", origin);
}

void Translation::set_schema(const Field& format) {
  const Field schema = format["schema"];
  if (!schema.is_object()) schema.reject_type("a JSON Schema");
  set("response_format", {{"type", "json_schema"}, {"json_schema", {{"schema", schema.json()}}}}, format);
  names_.add("response_format.json_schema", format.path());
}

void Translation::force_tool(const Field& name) {
  chat_["tool_choice"] = {{"type", "function"}, {"function", {{"name", name.text()}}}};
}

void Translation::add_tool(const Field& tool, const Field& parameters) {
  Json function = {{"name", tool["name"].text()}};
  for (const char* name : {"description", "strict"}) {
    if (tool[name]) function[name] = tool[name].json();
  }
  if (parameters && !parameters.is_object()) parameters.reject_type("an object");
  if (parameters) function["parameters"] = parameters.json();
  Json& tools = chat_["tools"];
  names_.add(fmt::format("tools[{}].function", tools.size()), tool.path());
  tools.push_back({{"type", "function"}, {"function", std::move(function)}});
}

void Translation::begin_message(std::string_view role, const Field& origin) {
  Json& messages = chat_["messages"];
  names_.add(fmt::format("messages[{}]", messages.size()), origin.path());
  messages.emplace_back()["role"] = role;
}

void Translation::join_message(std::string_view role, const Field& origin) {
  if (chat_["messages"].empty() || last_message()["role"] != role) begin_message(role, origin);
}

void Translation::begin_tool_result(const Field& call_id, const Field& origin) {
  begin_message("tool", origin);
  last_message()["tool_call_id"] = call_id.text();
}

void Translation::continue_last_message(const Field& origin) {
  if (chat_["messages"].empty()) return;
  const Field last(last_message());
  if (last["role"].text() == "assistant" && last["content"] && !last["tool_calls"])
    set("continue_final_message", true, origin);
}

// A single text stays a string, so that the prompt does not depend on how a client wraps it.
void Translation::add_text(std::string_view text) {
  if (Json& content = last_message()["content"]; content.is_null()) {
    content = text;
  } else {
    parts().push_back(text_part(text));
  }
}

Json& Translation::parts() {
  Json& content = last_message()["content"];
  if (content.is_string()) content = Json::array({text_part(content.get_ref<const std::string&>())});
  return content;
}

void Translation::add_media(std::string_view type, Json source, const Field& origin) {
  const size_t message = chat_["messages"].size() - 1;
  Json& list = parts();
  names_.add(fmt::format("messages[{}].content[{}]", message, list.size()), origin.path());
  list.push_back({{"type", type}, {type, std::move(source)}});
}

void Translation::add_reasoning(std::string_view text) {
  if (Json& reasoning = last_message()["reasoning"]; reasoning.is_null()) {
    reasoning = text;
  } else {
    reasoning.get_ref<std::string&>().append("\n").append(text);
  }
}

void Translation::add_call(const Field& id, const Field& name, Json arguments) {
  Json function = {{"name", name.text()}, {"arguments", std::move(arguments)}};
  last_message()["tool_calls"].push_back({{"id", id.text()}, {"function", std::move(function)}});
}

std::string_view type_of(const Field& object, std::string_view usual) {
  if (!object.is_object()) object.reject_type("an object");
  return object["type"] ? object["type"].text() : usual;
}

void refuse_type(const Field& object, std::string_view supported) {
  const Field type = object["type"];
  type.reject("is {:.100}, and Tenon supports only {}", type.text(), supported);
}

}  // namespace tenon
