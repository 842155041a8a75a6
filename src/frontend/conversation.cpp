#include "frontend/conversation.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "frontend/generation_request.h"
#include "frontend/limits.h"
#include "frontend/media_parts.h"
#include "frontend/media_prompt.h"
#include "frontend/tool_messages.h"

namespace tenon {
namespace {

// A value is copied for the template, which then builds strings from it in an arena that frees nothing.
constexpr uint64_t kRenderingBytesPerValue = 512;

// The template never sees a part's data.
uint64_t bytes_to_render_messages(const Field& messages) {
  // Parsing counts an eighth of what rendering does for each value.
  uint64_t bytes = bytes_to_render(messages.json()) + 9 * bytes_to_parse_calls(messages);
  for (size_t i = 0; i < messages.size(); ++i) {
    const Field content = messages.item(i)["content"];
    for (size_t j = 0; content.is_array() && j < content.size(); ++j) {
      const Field part = content.item(j);
      if (modality_of(part)) bytes = bytes - bytes_to_render(part.json()) + 4 * kRenderingBytesPerValue;
    }
  }
  return bytes;
}

struct Part {
  std::string_view type;  // "text", "image" or "audio"
  std::string_view text;

  bool is_text() const { return type == "text"; }
};

Part read_part(const Field& part) {
  if (part.is_string()) return {"text", part.text()};
  if (const auto modality = modality_of(part)) return {*modality};
  const std::string_view type = part["type"].text();
  if (type == "text" || type == "input_text" || type == "output_text") return {"text", part["text"].text()};
  if (type == "refusal") return {"text", part["refusal"].text()};
  part.reject("has the type {:.100}, and Tenon supports text, image_url, audio_url and input_audio", type);
}

std::vector<Part> parts_of(const Field& message) {
  const Field content = message["content"];
  if (!content) return {};
  if (content.is_string()) return {read_part(content)};
  if (!content.is_array()) content.reject_type("a string or an array of parts");
  std::vector<Part> parts;
  parts.reserve(content.size());
  for (size_t i = 0; i < content.size(); ++i) parts.push_back(read_part(content.item(i)));
  return parts;
}

Json content_as_parts(const std::vector<Part>& parts) {
  Json content = Json::array();
  for (const Part& part : parts) {
    Json& entry = content.emplace_back();
    entry["type"] = part.type;
    if (part.is_text()) entry["text"] = part.text;
  }
  return content;
}

std::string joined_text(const std::vector<Part>& parts) {
  std::string text;
  const char* separator = "";
  for (const Part& part : parts) {
    if (part.is_text()) text.append(std::exchange(separator, "\n")).append(part.text);
  }
  return text;
}

// As in vLLM, the placeholders that the text lacks go before it, each on a line of its own.
std::string content_as_string(const Frontend& frontend, const std::vector<Part>& parts) {
  std::string text = joined_text(parts);
  const size_t items = parts.size() - std::ranges::count_if(parts, &Part::is_text);
  if (items == 0) return text;
  const std::vector<std::string> spellings = placeholder_spellings(frontend);
  std::string missing;
  for (size_t i = count_placeholders(text, spellings); i < items && !spellings.empty(); ++i)
    missing += spellings.front() + "\n";
  if (text.empty() && !missing.empty()) missing.pop_back();
  return missing + text;
}

// A message in the shape that the template expects.
Json template_message(const Frontend& frontend, const Field& message, bool as_parts) {
  Json result = Json::object();
  const std::string_view role = message["role"].text();
  result["role"] = role;
  const std::vector<Part> parts = parts_of(message);
  // Templates print a tool's result as it is, whatever they do with other messages.
  const bool is_printed = role == "tool" ? std::ranges::all_of(parts, &Part::is_text)
                                         : role == "system" && frontend.system_message_is_string();
  if (as_parts && !is_printed) {
    result["content"] = content_as_parts(parts);
  } else {
    result["content"] = content_as_string(frontend, parts);
  }
  // Templates take the key for a sign of calls, so an empty list is left out.
  if (const Field calls = message["tool_calls"]; calls && calls.size() > 0) {
    result["tool_calls"] = calls_for_template(calls);
  }
  for (const char* name : {"name", "tool_call_id", "reasoning", "reasoning_content"}) {
    if (const Field value = message[name]) result[name] = value.as<std::string>();
  }
  for (const char* name : {"function_call", "audio"}) {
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

std::string render(const Frontend& frontend, const Field& request, WorkLease& lease) {
  return render_conversation(frontend, request, frontend.chat_template_for("messages"), lease);
}

}  // namespace

std::string render_conversation(const Frontend& frontend, const Field& request,
                                const ChatTemplate& chat_template, WorkLease& lease) {
  const Field messages = request["messages"];
  if (messages.size() == 0) messages.reject("must hold at least one message");

  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  const bool opens_reply = adds_generation_prompt(request);
  if (continues && opens_reply) {
    request["continue_final_message"].reject("and add_generation_prompt cannot both be true");
  }

  const Field arguments = request["chat_template_kwargs"];
  const std::vector<Tool> tools = read_tools(request);
  lease.borrow(bytes_to_render_messages(messages) + (arguments ? bytes_to_render(arguments.json()) : 0) +
                   (tools.empty() ? 0 : bytes_to_render(request["tools"].json())),
               "messages");
  Json variables = template_arguments(arguments);
  if (!tools.empty()) variables["tools"] = tools_for_template(tools);
  if (const Field effort = request["reasoning_effort"])
    variables["reasoning_effort"] = read_short_string(effort);
  const bool as_parts = chat_template.wants_content_parts(static_cast<bool>(Field(variables)["tools"]));
  variables["add_generation_prompt"] = opens_reply;
  Json& conversation = variables["messages"] = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    conversation.push_back(template_message(frontend, messages.item(i), as_parts));
  }
  return chat_template.render(variables, continues);
}

uint64_t bytes_to_render(const Json& value) {
  constexpr uint64_t kByte = 24;
  uint64_t bytes = kRenderingBytesPerValue;
  if (value.is_string()) bytes += kByte * value.get_ref<const std::string&>().size();
  if (value.is_object()) {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>())
      bytes += kByte * key.size() + bytes_to_render(member);
  } else if (value.is_array()) {
    for (const Json& item : value) bytes += bytes_to_render(item);
  }
  return bytes;
}

Prompt read_conversation(const Frontend& frontend, const Field& request, const Downloads* downloads,
                         WorkLease& lease) {
  RequestMedia media = read_media(frontend, request, downloads, lease);
  Prompt prompt =
      prompt_from_text(frontend, render(frontend, request, lease), request["add_special_tokens"].get<bool>(),
                       std::move(media.items), lease, "messages");
  prompt.text.reset();
  prompt.media_bytes = media.bytes;
  return prompt;
}

std::shared_ptr<Downloads> start_downloads(const Frontend& frontend, const Field& request, WorkLease& lease,
                                           std::function<void()> wake) {
  std::vector<std::string> urls = remote_urls(frontend, request);
  if (urls.empty()) return nullptr;
  processor_for(frontend, request);
  render(frontend, request, lease);
  return std::make_shared<Downloads>(frontend.fetcher(), frontend.pool(), std::move(urls), std::move(wake));
}

bool adds_generation_prompt(const Field& request) {
  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  return request["add_generation_prompt"].get<bool>().value_or(!continues);
}

std::string text_of_message(const Field& message) { return joined_text(parts_of(message)); }

bool prints_system_parts(const ChatTemplate& chat_template) {
  if (!chat_template.wants_content_parts()) return false;
  constexpr std::string_view kProbe = R"({"add_generation_prompt": true, "messages": [
      {"role": "system", "content": [{"type": "text", "text": "a"}]},
      {"role": "user", "content": [{"type": "text", "text": "b"}]}]})";
  try {
    return chat_template.render(parse_json(kProbe, "the probe")).find("'text': 'a'") != std::string::npos;
  } catch (const RequestError&) {
    return false;
  }
}

}  // namespace tenon
