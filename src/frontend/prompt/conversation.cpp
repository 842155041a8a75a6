#include "frontend/prompt/conversation.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include "frontend/document.h"
#include "frontend/generation_request.h"
#include "frontend/limits.h"
#include "frontend/prompt/fitted_messages.h"
#include "frontend/prompt/media_parts.h"
#include "frontend/prompt/media_prompt.h"
#include "frontend/prompt/tool_messages.h"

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

// Turns every string in `value` into what `show` makes of it.
void show_strings(Json& value, const std::function<std::string(std::string_view)>& show) {
  if (value.is_string()) value = show(value.get_ref<const std::string&>());
  if (value.is_array()) {
    for (Json& item : value) show_strings(item, show);
  }
  if (!value.is_object()) return;
  // The keys differ already, and looking each one up would take quadratic time.
  Json::object_t members;
  for (auto& [key, member] : value.get_ref<Json::object_t&>()) {
    show_strings(member, show);
    members.emplace_back(show(key), std::move(member));
  }
  value = std::move(members);
}

// A placeholder with no media is text whoever wrote it.
std::string shown_text(const Frontend& frontend, const Shield& placeholders, bool is_trusted,
                       std::string_view text, size_t media = 0) {
  const std::string covered = placeholders.cover(Shield::keep_marks(text), media);
  return is_trusted ? covered : frontend.control_tokens().keep_as_text(covered);
}

// What the application and the model wrote may hold control tokens on purpose.
Json shown_message(const Frontend& frontend, const Message& message, const Placeholders& placeholders,
                   const Shield& shield) {
  const bool is_trusted =
      message.role == "system" || message.role == "developer" || message.role == "assistant";
  const auto show = [&](std::string_view text, size_t media = 0) {
    return shown_text(frontend, shield, is_trusted, text, media);
  };
  Json result = message_for_template(message, placeholders, show);
  for (auto& [key, value] : result.get_ref<Json::object_t&>()) {
    if (key != "content") show_strings(value, show);
  }
  return result;
}

bool leaves_choice_to_model(const Field& request) {
  return !request["tool_choice"] || request["tool_choice"].equals(R"("auto")");
}

std::string render_messages(const Frontend& frontend, const Field& request, const ChatTemplate& chat_template,
                            Json variables, bool continues) {
  const Field messages = request["messages"];
  std::vector<Message> given(messages.size());
  for (size_t i = 0; i < given.size(); ++i) given[i] = read_message(messages, i);
  const Placeholders placeholders = placeholders_of(frontend);
  const std::string& parser = frontend.options().tool_call_parser;
  const FittedMessages fitted(chat_template, variables, std::move(given), placeholders,
                              parser.empty() ? nullptr : &tool_syntax(parser));
  const Shield shield(placeholders.spellings);
  if (request["tools"] && request["tools"].size() > 0) {
    if (fitted.drops_tools() && leaves_choice_to_model(request)) {
      request["tools"].reject(
          "would not reach the model, since the chat template in {} leaves them out. Give one for tools with "
          "--chat-template, or set tool_choice to \"none\", \"required\" or one function",
          chat_template.origin(true));
    }
    show_strings(variables["tools"], [&](std::string_view text) {
      return shown_text(frontend, shield, /*is_trusted=*/false, text);
    });
  }
  Json& conversation = variables["messages"] = Json::array();
  for (const Message& message : fitted.messages())
    conversation.push_back(shown_message(frontend, message, placeholders, shield));
  std::string prompt = chat_template.render(variables, continues);
  boost::replace_all(prompt, Shield::kEscapedMark, Shield::kMark);
  return prompt;
}

std::string render(const Frontend& frontend, const Field& request, WorkLease& lease) {
  return render_conversation(frontend, request, frontend.chat_template_for("messages"), lease);
}

}  // namespace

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

void check_default_template_arguments(const FrontendOptions& options) {
  if (options.default_chat_template_kwargs.empty()) return;
  try {
    template_arguments(Document(options.default_chat_template_kwargs, "the text").root());
  } catch (const RequestError& error) {
    throw UsageError("--default-chat-template-kwargs: {}", error.what());
  }
}

std::string render_conversation(const Frontend& frontend, const Field& request,
                                const ChatTemplate& chat_template, WorkLease& lease) {
  const Field messages = request["messages"];
  if (messages.size() == 0) messages.reject("must hold at least one message");

  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  // No reply follows a conversation that is pooled.
  const bool opens_reply =
      (frontend.task() != Task::kPool || request["add_generation_prompt"]) && adds_generation_prompt(request);
  if (continues && opens_reply) {
    request["continue_final_message"].reject("and add_generation_prompt cannot both be true");
  }

  const Field arguments = request["chat_template_kwargs"];
  const std::vector<Tool> tools = read_tools(request);
  lease.borrow(bytes_to_render_messages(messages) + (arguments ? bytes_to_render(arguments.json()) : 0) +
                   (tools.empty() ? 0 : bytes_to_render(request["tools"].json())),
               "messages");
  Json variables = template_arguments(arguments);
  if (const Field effort = request["reasoning_effort"]) {
    variables["reasoning_effort"] = read_short_string(effort);
    variables.emplace("enable_thinking", effort.text() != "none");
  }
  if (const std::string& usual = frontend.options().default_chat_template_kwargs; !usual.empty()) {
    const Json defaults = parse_json(usual, "--default-chat-template-kwargs");
    for (const auto& [name, value] : defaults.items()) {
      if (!variables.contains(name)) variables[name] = value;
    }
  }
  variables["add_generation_prompt"] = opens_reply;

  if (tools.empty()) return render_messages(frontend, request, chat_template, variables, continues);

  variables["tools"] = tools_for_template(tools);
  try {
    return render_messages(frontend, request, chat_template, variables, continues);
  } catch (const RequestError&) {
    // Some templates insist on what OpenAI's API leaves optional.
    if (std::ranges::all_of(tools, [](const Tool& tool) { return tool.description && tool.parameters; }))
      throw;
  }
  for (size_t i = 0; i < tools.size(); ++i) {
    Json& function = variables["tools"][i]["function"];
    function.emplace("description", "");
    if (!tools[i].parameters) function["parameters"] = arguments_schema(tools[i]);
  }
  return render_messages(frontend, request, chat_template, std::move(variables), continues);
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

std::vector<std::string> urls_to_fetch(const Frontend& frontend, const Field& request, WorkLease& lease) {
  std::vector<std::string> urls = remote_urls(frontend, request);
  if (urls.empty()) return urls;
  processor_for(frontend, request);
  render(frontend, request, lease);
  return urls;
}

bool adds_generation_prompt(const Field& request) {
  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  return request["add_generation_prompt"].get<bool>().value_or(!continues);
}

std::string text_of_last_message(const Field& request) {
  const Field messages = request["messages"];
  return read_message(messages, messages.size() - 1).text();
}

}  // namespace tenon
