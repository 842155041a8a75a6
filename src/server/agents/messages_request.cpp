#include "frontend/unsupported.h"
#include "server/agents/messages.h"

namespace tenon {
namespace {

constexpr auto kUnsupported = std::to_array<Unsupported>({{"thread"},
                                                          {"resumption"},
                                                          {"response_format"},
                                                          {"compaction"},
                                                          {"container"},
                                                          {"mcp_servers", {"[]"}},
                                                          {"fallbacks", {"[]"}}});
constexpr auto kUnsupportedInTools = std::to_array<Unsupported>({{"input_examples", {"[]"}}});

// Calls `read` with each block of a content, which may also be one string.
template <typename Read>
void for_each_block(const Field& content, const Read& read) {
  if (content.is_string()) return read(content, "text");
  if (!content.is_array()) content.reject_type("a string or an array of blocks");
  for (size_t i = 0; i < content.size(); ++i) read(content.item(i), type_of(content.item(i), ""));
}

std::string_view text_of(const Field& block) { return (block.is_string() ? block : block["text"]).text(); }

std::string image_url(const Field& source) {
  const std::string_view type = type_of(source, "base64");
  if (type == "url") return source["url"].string();
  if (type != "base64") refuse_type(source, "base64 and url");
  // The bytes decide the format, so media_type is not needed.
  return "data:;base64," + source["data"].string();
}

void add_text_or_image(Translation& chat, const Field& block, std::string_view type,
                       std::string_view supported) {
  if (type == "text") return chat.add_text(text_of(block));
  if (type != "image") refuse_type(block, supported);
  chat.add_media("image_url", image_url(block["source"]), block);
}

void add_system(Translation& chat, const Field& content, const Field& origin) {
  for_each_block(content, [&](const Field& block, std::string_view type) {
    if (type != "text") refuse_type(block, "text in a system prompt");
    // Claude Code begins with a block for Anthropic's accounts. It changes, and so would defeat the prefix
    // cache.
    if (text_of(block).empty() ||
        (block.is_object() && text_of(block).starts_with("x-anthropic-billing-header")))
      return;
    chat.join_message("system", origin);
    chat.add_text(text_of(block));
  });
}

void add_tool_result(Translation& chat, const Field& result) {
  chat.begin_tool_result(result["tool_use_id"], result);
  // Chat templates have no other place for it.
  if (result["is_error"].boolean_or(false)) chat.add_text("Error:");
  if (!result["content"]) return;
  for_each_block(result["content"], [&](const Field& block, std::string_view type) {
    add_text_or_image(chat, block, type, "text and image in a tool's result");
  });
}

void add_user(Translation& chat, const Field& message) {
  for_each_block(message["content"], [&](const Field& block, std::string_view type) {
    if (type == "tool_result") return add_tool_result(chat, block);
    chat.join_message("user", message);
    add_text_or_image(chat, block, type, "text, image and tool_result from the user");
  });
}

void add_assistant(Translation& chat, const Field& message) {
  chat.join_message("assistant", message);
  for_each_block(message["content"], [&](const Field& block, std::string_view type) {
    if (type == "text") {
      if (!text_of(block).empty()) chat.add_text(text_of(block));
    } else if (type == "thinking") {
      chat.add_reasoning(block["thinking"].text());
    } else if (type == "tool_use") {
      if (!block["input"].is_object()) block["input"].reject_type("an object");
      chat.add_call(block["id"], block["name"], block["input"].json());
    } else if (type != "redacted_thinking") {
      refuse_type(block, "text, thinking and tool_use from the assistant");
    }
  });
}

void add_messages(Translation& chat, const Field& messages) {
  if (messages.size() == 0) messages.reject("must hold at least one message");
  for (size_t i = 0; i < messages.size(); ++i) {
    const Field message = messages.item(i);
    const std::string_view role = message["role"].text();
    if (role == "user") {
      add_user(chat, message);
    } else if (role == "assistant") {
      add_assistant(chat, message);
      if (i + 1 == messages.size()) chat.continue_last_message(message);
    } else if (role == "system") {
      add_system(chat, message["content"], message);
    } else {
      message["role"].reject("is {:.100}, and must be user, assistant or system", role);
    }
  }
}

void add_tools(Translation& chat, const Field& tools, const Field& choice) {
  for (size_t i = 0; tools && i < tools.size(); ++i) {
    const Field tool = tools.item(i);
    if (type_of(tool, "custom") != "custom") refuse_type(tool, "tools that have an input_schema");
    refuse_fields(tool, kUnsupportedInTools);
    chat.add_tool(tool, tool["input_schema"]);
  }
  chat.names().add(R"("required")", R"("any")");
  if (!choice) return;
  const std::string_view type = choice["type"].text();
  if (type == "tool") {
    chat.force_tool(choice["name"]);
  } else if (type == "auto" || type == "none" || type == "any") {
    chat.set("tool_choice", type == "any" ? "required" : type, choice);
  } else {
    refuse_type(choice, "auto, any, tool and none");
  }
  const Field is_serial = choice["disable_parallel_tool_use"];
  chat.set("parallel_tool_calls", !is_serial.boolean_or(false), is_serial);
}

void set_thinking(Translation& chat, const Field& thinking) {
  if (!thinking) return;
  const std::string_view type = thinking["type"].text();
  if (type != "enabled" && type != "adaptive" && type != "disabled")
    refuse_type(thinking, "enabled, adaptive and disabled");
  chat.set_template_argument("enable_thinking", type != "disabled");
  if (const Field display = thinking["display"]; display && display.text() == "omitted")
    chat.set("include_reasoning", false, display);
}

// Claude Code always asks for this one edit, and which thinking is shown is for the chat template to decide.
void check_context_edits(const Field& edits) {
  for (size_t i = 0; edits && i < edits.size(); ++i) {
    if (!type_of(edits.item(i), "").starts_with("clear_thinking"))
      refuse_type(edits.item(i), "clear_thinking");
  }
}

}  // namespace

Translation translate_messages(const Field& body) {
  refuse_fields(body, kUnsupported);
  check_context_edits(body["context_management"]["edits"]);
  Translation chat(body, "messages");
  if (const Field system = body["system"]) add_system(chat, system, system);
  add_messages(chat, body["messages"]);
  add_tools(chat, body["tools"], body["tool_choice"]);
  set_thinking(chat, body["thinking"]);
  chat.set_max_tokens(body["max_tokens"]);
  chat.copy("stop", body["stop_sequences"]);
  chat.copy("reasoning_effort", body["output_config"]["effort"]);
  for (const Field& format : {body["output_format"], body["output_config"]["format"]}) {
    if (!format) continue;
    if (type_of(format, "json_schema") != "json_schema") refuse_type(format, "json_schema");
    chat.set_schema(format);
  }
  return chat;
}

}  // namespace tenon
