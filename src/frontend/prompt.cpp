#include "frontend/prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "frontend/limits.h"

namespace tenon {
namespace {

// The worst text is one long word, each byte of which is a symbol and some entries in the queue of merges.
constexpr uint64_t kTokenizingBytesPerByte = 72;

Prompt encode(const Tokenizer& tokenizer, std::string text, bool add_special_tokens, WorkLease& lease,
              std::string_view field) {
  lease.add(text.capacity(), field);
  return {tokenize(tokenizer, text, add_special_tokens, lease, field), std::move(text)};
}

// A value is copied for the template, which then builds strings from it in an arena that frees nothing.
uint64_t bytes_to_render(const Json& value) {
  constexpr uint64_t kValue = 512;
  constexpr uint64_t kByte = 24;
  uint64_t bytes = kValue;
  if (value.is_string()) bytes += kByte * value.get_ref<const std::string&>().size();
  if (value.is_object()) {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>())
      bytes += kByte * key.size() + bytes_to_render(member);
  } else if (value.is_array()) {
    for (const Json& item : value) bytes += bytes_to_render(item);
  }
  return bytes;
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

std::vector<TokenId> tokenize(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens,
                              WorkLease& lease, std::string_view field) {
  lease.borrow(kTokenizingBytesPerByte * text.size(), field);
  std::vector<TokenId> ids = tokenizer.encode(text, add_special_tokens);
  lease.add(ids.capacity() * sizeof(TokenId), field);
  return ids;
}

void find_added_tokens(const Tokenizer& tokenizer, Prompt& prompt, WorkLease& lease) {
  if (!prompt.text) return;
  const std::vector<TokenId> bare = tokenize(tokenizer, *prompt.text, false, lease, "prompt");
  const auto found = std::ranges::search(prompt.ids, bare);
  if (found.size() != bare.size()) return;
  prompt.added_before = found.begin() - prompt.ids.begin();
  prompt.added_after = prompt.ids.end() - found.end();
}

std::string text_of_message(const Field& message) {
  std::string text;
  const char* separator = "";
  for (const std::string& part : parts_of(message)) text.append(std::exchange(separator, "\n")).append(part);
  return text;
}

std::vector<Prompt> read_prompts(const Frontend& frontend, const Field& request, WorkLease& lease) {
  const bool add_special_tokens = request["add_special_tokens"].get<bool>().value_or(true);
  const auto read_one = [&](const Field& one) -> Prompt {
    if (one.is_array()) return {one.as<std::vector<TokenId>>()};
    if (!one.is_string()) one.reject_type("a string or an array of token ids");
    return encode(frontend.tokenizer_for("prompt"), one.as<std::string>(), add_special_tokens, lease,
                  "prompt");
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

Prompt read_conversation(const Frontend& frontend, const Field& request, WorkLease& lease) {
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

  const Field arguments = request["chat_template_kwargs"];
  lease.borrow(bytes_to_render(messages.json()) + (arguments ? bytes_to_render(arguments.json()) : 0),
               "messages");
  Json variables = template_arguments(arguments);
  variables["add_generation_prompt"] = opens_reply;
  Json& conversation = variables["messages"] = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    conversation.push_back(template_message(messages.item(i), chat_template.wants_content_parts()));
  }
  std::string text = chat_template.render(variables, continues);
  variables = nullptr;
  return {encode(*frontend.tokenizer(), std::move(text), add_special_tokens, lease, "messages").ids};
}

}  // namespace tenon
