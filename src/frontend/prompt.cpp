#include "frontend/prompt.h"

#include <nlohmann/json.hpp>

#include "frontend/limits.h"

namespace tenon {
namespace {

Prompt encode(const Tokenizer& tokenizer, std::string text, bool add_special_tokens) {
  return {tokenizer.encode(text, add_special_tokens), std::move(text)};
}

std::string text_of_part(const Field& part) {
  if (part.is_string()) return part.as<std::string>();
  const auto type = part["type"].as<std::string>();
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].as<std::string>();
  if (type == "refusal") return part["refusal"].as<std::string>();
  part.reject("has the type {:.100}, and Tenon supports only text parts", type);
}

std::vector<std::string> parts_of(const Field& message) {
  const Field content = message["content"];
  if (!content) return {};
  if (content.is_string()) return {content.as<std::string>()};
  if (!content.is_array()) content.reject_type("a string or an array of parts");
  std::vector<std::string> parts;
  parts.reserve(content.size());
  for (size_t i = 0; i < content.size(); ++i) parts.push_back(text_of_part(content.item(i)));
  return parts;
}

// A message in the shape that the template expects.
Json template_message(const Field& message, bool as_parts) {
  Json result = Json::object();
  result["role"] = message["role"].as<std::string>();
  if (as_parts) {
    Json& content = result["content"] = Json::array();
    for (std::string& text : parts_of(message)) {
      Json& part = content.emplace_back();
      part["type"] = "text";
      part["text"] = std::move(text);
    }
  } else {
    result["content"] = text_of_message(message);
  }
  for (const char* name : {"name", "tool_call_id", "reasoning", "reasoning_content"}) {
    if (const Field value = message[name]) result[name] = value.as<std::string>();
  }
  for (const char* name : {"tool_calls", "function_call", "audio"}) {
    if (const Field value = message[name]; value && !value.equals("[]")) value.reject("is not supported");
  }
  return result;
}

Json template_arguments(const Field& arguments) {
  Json variables = Json::object();
  arguments.for_each_member([&](const std::string& name, const Field& value) {
    for (const char* taken :
         {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
      if (name == taken) value.reject("cannot be set here: it is a field of the request itself");
    }
    if (variables.size() == kMaxTemplateArguments) {
      arguments.reject("may hold at most {} values", kMaxTemplateArguments);
    }
    variables[name] = value.json();
  });
  return variables;
}

}  // namespace

std::string text_of_message(const Field& message) {
  std::string text;
  const char* separator = "";
  for (const std::string& part : parts_of(message)) text.append(std::exchange(separator, "\n")).append(part);
  return text;
}

std::vector<Prompt> read_prompts(const Frontend& frontend, const Field& request) {
  const bool add_special_tokens = request["add_special_tokens"].get<bool>().value_or(true);
  const auto read_one = [&](const Field& one) -> Prompt {
    if (one.is_array()) return {one.as<std::vector<TokenId>>()};
    if (!one.is_string()) one.reject_type("a string or an array of token ids");
    return encode(frontend.tokenizer_for("prompt"), one.as<std::string>(), add_special_tokens);
  };

  const Field prompt = request["prompt"];
  const bool several = prompt.is_array() && prompt.size() > 0 && !prompt.item(0).is_number();
  const size_t count = several ? prompt.size() : 1;
  if (count > kMaxSequences) prompt.reject("holds {} prompts, and the limit is {}", count, kMaxSequences);
  std::vector<Prompt> prompts;
  prompts.reserve(count);
  for (size_t i = 0; i < count; ++i) prompts.push_back(read_one(several ? prompt.item(i) : prompt));
  return prompts;
}

bool adds_generation_prompt(const Field& request) {
  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  return request["add_generation_prompt"].get<bool>().value_or(!continues);
}

Prompt read_conversation(const Frontend& frontend, const Field& request) {
  const Field messages = request["messages"];
  if (messages.size() == 0) messages.reject("must hold at least one message");
  const ChatTemplate& chat_template = frontend.chat_template_for("messages");

  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  const bool opens_reply = adds_generation_prompt(request);
  if (continues && opens_reply) {
    request["continue_final_message"].reject("and add_generation_prompt cannot both be true");
  }
  // The template writes the start token itself, if the model wants one.
  const bool add_special_tokens = request["add_special_tokens"].get<bool>().value_or(false);

  Json variables = template_arguments(request["chat_template_kwargs"]);
  variables["add_generation_prompt"] = opens_reply;
  Json& conversation = variables["messages"] = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    conversation.push_back(template_message(messages.item(i), chat_template.wants_content_parts()));
  }
  return encode(*frontend.tokenizer(), chat_template.render(variables, continues), add_special_tokens);
}

}  // namespace tenon
