#include <fmt/format.h>
#include "frontend/document.h"
#include "frontend/unsupported.h"
#include "server/agents/responses.h"

namespace tenon {
namespace {

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"background", {"false"}},
    {"conversation"},
    {"prompt"},
    {"max_tokens"},
    {"max_completion_tokens"},
    {"response_format"},
    {"context_management", {"[]"}},
    {"moderation"},
    {"top_logprobs", {"0"}},
    {"previous_input_messages", {"[]"}},
    {"enable_response_messages", {"false"}},
});
constexpr auto kUnsupportedInImages = std::to_array<Unsupported>({{"file_id"}});

// Earlier items are kept under this key, so that an error in one names the field that brought it in.
constexpr const char* kPrevious = "previous_response_id";

void add_content(Translation& chat, const Field& content) {
  if (content.is_string()) return chat.add_text(content.text());
  if (!content.is_array()) content.reject_type("a string or an array of parts");
  for (size_t i = 0; i < content.size(); ++i) {
    const Field part = content.item(i);
    const std::string_view type = type_of(part, "");
    if (type == "input_text" || type == "output_text" || type == "text") {
      chat.add_text(part["text"].text());
    } else if (type == "refusal") {
      chat.add_text(part["refusal"].text());
    } else if (type == "input_image") {
      refuse_fields(part, kUnsupportedInImages);
      chat.add_media("image_url", part["image_url"].text(), part);
    } else if (type == "input_audio") {
      chat.add_media(type, part["input_audio"]["data"].text(), part);
    } else {
      refuse_type(part, "input_text, output_text, refusal, input_image and input_audio");
    }
  }
}

void add_reasoning(Translation& chat, const Field& item) {
  const Field parts = item[item["content"] && item["content"].size() > 0 ? "content" : "summary"];
  for (size_t i = 0; parts && i < parts.size(); ++i) {
    chat.join_message("assistant", item);
    chat.add_reasoning(parts.item(i)["text"].text());
  }
}

// The items of one turn of the model's become one message.
void add_item(Translation& chat, const Field& item) {
  const std::string_view type = type_of(item, "message");
  if (type == "message") {
    const std::string_view role = item["role"].text();
    if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
      item["role"].reject("is {:.100}, and must be user, assistant, system or developer", role);
    }
    role == "assistant" ? chat.join_message(role, item) : chat.begin_message(role, item);
    add_content(chat, item["content"]);
  } else if (type == "reasoning") {
    add_reasoning(chat, item);
  } else if (type == "function_call") {
    chat.join_message("assistant", item);
    chat.add_call(item["call_id"], item["name"], item["arguments"].text());
  } else if (type == "function_call_output") {
    chat.begin_tool_result(item["call_id"], item);
    add_content(chat, item["output"]);
  } else {
    refuse_type(item, "message, reasoning, function_call and function_call_output");
  }
}

// Adds a list of items to the chat, and to the record of the conversation.
void add_items(Translation& chat, const Field& items, Json& record) {
  for (size_t i = 0; i < items.size(); ++i) {
    add_item(chat, items.item(i));
    record.push_back(items.item(i).json());
  }
}

void add_previous(Translation& chat, const ResponseStore::Entry& previous, WorkLease& lease, Json& record) {
  // As for a body: once to parse it, and once for its copies.
  const auto parse = [&](std::string_view text) {
    lease.add(2 * Document::bytes_to_parse(text), kPrevious);
    return parse_json(text, "The stored response");
  };
  Json earlier = parse(previous.input);
  lease.borrow(2 * previous.body.size() * kReplyBytes, kPrevious);
  Json response = parse(fmt::to_string(fmt::join(previous.body, "")));
  for (Json& item : response["output"]) earlier[kPrevious].push_back(std::move(item));
  add_items(chat, Field(earlier)[kPrevious], record);
}

void add_input(Translation& chat, const Field& input, Json& record) {
  if (input.is_string()) {
    chat.begin_message("user", input);
    chat.add_text(input.text());
    return record.push_back({{"role", "user"}, {"content", input.text()}});
  }
  if (!input.is_array()) input.reject_type("a string or an array of items");
  add_items(chat, input, record);
  if (input.size() == 0) return;
  const Field last = input.item(input.size() - 1);
  if (last["status"].string_or("completed") != "completed") chat.continue_last_message(last);
}

void add_tools(Translation& chat, const Field& tools, const Field& choice) {
  for (size_t i = 0; tools && i < tools.size(); ++i) {
    const Field tool = tools.item(i);
    if (type_of(tool, "") != "function") refuse_type(tool, "function");
    chat.add_tool(tool, tool["parameters"]);
  }
  if (choice.is_object()) {
    if (type_of(choice, "") != "function") refuse_type(choice, "function");
    chat.force_tool(choice["name"]);
  } else if (!choice || choice.equals(R"("auto")") || choice.equals(R"("none")") ||
             choice.equals(R"("required")")) {
    chat.copy("tool_choice", choice);
  } else {
    choice.reject(R"(must be "none", "auto", "required" or {{"type": "function", "name": ...}})");
  }
}

void set_format(Translation& chat, const Field& format) {
  if (!format) return;
  if (type_of(format, "") == "json_schema") return chat.set_schema(format);
  chat.copy("response_format", format);
}

void set_truncation(Translation& chat, const Field& body, int context) {
  const Field truncation = body["truncation"];
  const std::string kind = truncation.string_or("disabled");
  if (kind != "auto" && kind != "disabled") truncation.reject(R"(must be "auto" or "disabled")");
  // A reply without a limit gets a quarter of the context at least.
  const int kept = body["max_output_tokens"] ? -1 : context - context / 4;
  if (kind == "auto") chat.set("truncate_prompt_tokens", kept, truncation);
}

// The rest ask for the results of hosted tools, or for reasoning in a form that can be sent back, as Tenon's
// always can.
void check_include(const Field& include) {
  for (size_t i = 0; include && i < include.size(); ++i) {
    if (include.item(i).text() != "message.output_text.logprobs") continue;
    include.item(i).reject("asks for log-probabilities, which only the routes for chat and completions give");
  }
}

std::string repeated_members(const Field& body) {
  if (body["metadata"] && !body["metadata"].is_object()) body["metadata"].reject_type("an object");
  Json members = parse_json(R"({
    "instructions": null, "previous_response_id": null, "max_output_tokens": null, "temperature": null, "top_p": null,
    "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "reasoning": null,
    "text": {"format": {"type": "text"}}, "truncation": "disabled", "metadata": {}, "background": false
  })",
                            "The defaults");
  for (auto& [name, value] : members.get_ref<Json::object_t&>()) {
    if (const Field given = body[name]) value = given.json();
  }
  // In ASCII, since some clients take other characters for the end of a stream's line.
  const std::string text = members.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.substr(1, text.size() - 2);
}

}  // namespace

Translation translate_responses(const Field& body, int context, ResponseStore& store, size_t owner,
                                WorkLease& lease, ResponseSettings& settings) {
  refuse_fields(body, kUnsupported);
  check_include(body["include"]);
  Translation chat(body, "input");
  if (const Field instructions = body["instructions"]; instructions && !instructions.text().empty()) {
    chat.begin_message("system", instructions);
    chat.add_text(instructions.text());
  }
  Json conversation = {{kPrevious, Json::array()}};
  Json& record = conversation[kPrevious];
  const Field previous = body[kPrevious];
  if (previous) add_previous(chat, *find_response(store, owner, previous.text(), kPrevious), lease, record);
  if (body["input"] || !previous) add_input(chat, body["input"], record);
  add_tools(chat, body["tools"], body["tool_choice"]);
  set_format(chat, body["text"]["format"]);
  set_truncation(chat, body, context);
  chat.set_max_tokens(body["max_output_tokens"]);
  chat.copy("parallel_tool_calls", body["parallel_tool_calls"]);
  chat.copy("reasoning_effort", body["reasoning"]["effort"]);

  settings.members = repeated_members(body);
  if (body["store"].boolean_or(true)) {
    std::string input = conversation.dump();
    input.shrink_to_fit();
    if (input.size() < store.largest_entry()) settings.input = std::move(input);
  }
  return chat;
}

}  // namespace tenon
