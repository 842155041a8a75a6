#include "frontend/prompt/messages.h"

#include <algorithm>

#include "frontend/prompt/media_parts.h"

#include "frontend/prompt/tool_messages.h"

namespace tenon {
namespace {

using Part = Message::Part;

constexpr std::array kReasoningNames{"reasoning", "reasoning_content", "thinking"};

Part read_part(const Field& part) {
  if (part.is_string()) return {"text", part.text()};
  if (const auto modality = modality_of(part)) return {*modality};
  const std::string_view type = part["type"].text();
  const auto text_in = [&](std::string_view name) {
    return Part{"text", part[name].is_null() ? "" : part[name].text()};
  };
  if (type == "text" || type == "input_text" || type == "output_text") return text_in("text");
  if (type == "refusal" || type == "thinking") return text_in(type);
  part.reject(
      "has the type {:.100}, and Tenon supports text, image_url, video_url, audio_url and input_audio", type);
}

std::vector<Part> read_content(const Field& content) {
  if (!content) return {};
  if (content.is_string()) return {read_part(content)};
  if (!content.is_array()) content.reject_type("a string or an array of parts");
  std::vector<Part> parts;
  parts.reserve(content.size());
  for (size_t i = 0; i < content.size(); ++i) parts.push_back(read_part(content.item(i)));
  return parts;
}

Json content_as_list(const Message& message, const TextForTemplate& show) {
  Json content = Json::array();
  for (const Part& part : message.parts) {
    Json& entry = content.emplace_back();
    entry["type"] = part.type;
    if (part.is_text()) entry["text"] = show(part.text, 0);
  }
  // Templates read the first part without looking whether there is one.
  if (content.empty()) content.push_back({{"type", "text"}, {"text", ""}});
  return content;
}

// As in vLLM, the placeholders that the text lacks go before it, each on a line of its own.
std::string content_as_string(const Message& message, const Placeholders& placeholders,
                              const TextForTemplate& show) {
  const size_t media = message.parts.size() - std::ranges::count_if(message.parts, &Part::is_text);
  std::string text = show(message.text(), media);
  if (media == 0 || placeholders.spellings.empty()) return text;
  size_t videos = placeholders.video.empty() ? 0 : count_placeholders(text, {placeholders.video});
  size_t others = count_placeholders(text, placeholders.spellings) - videos;
  std::string missing;
  for (const Part& part : message.parts) {
    if (part.is_text()) continue;
    const bool is_video = part.type == "video";
    if (size_t& written = is_video ? videos : others; written > 0) {
      --written;
    } else {
      missing +=
          fmt::format("{}{}{}\n", placeholders.before,
                      is_video ? placeholders.video : placeholders.spellings.front(), placeholders.after);
    }
  }
  if (text.empty() && !missing.empty()) missing.pop_back();
  return missing + text;
}

}  // namespace

bool Message::has_media() const { return !std::ranges::all_of(parts, &Part::is_text); }

bool Message::has_text() const { return !std::ranges::all_of(parts, is_blank, &Part::text); }

std::string Message::text() const {
  std::string joined;
  const char* separator = "";
  for (const Part& part : parts) {
    if (part.is_text()) joined.append(std::exchange(separator, "\n")).append(part.text);
  }
  return joined;
}

Message read_message(const Field& messages, size_t index) {
  const Field given = messages.item(index);
  Message message{.index = index,
                  .role = given["role"].text(),
                  .parts = read_content(given["content"]),
                  .is_list = given["content"].is_array()};
  // It is where OpenAI's API puts the text of a reply that declines.
  if (const Field refusal = given["refusal"]) message.parts.push_back({"text", refusal.text()});
  if (const Field calls = given["tool_calls"]) message.calls = calls_for_template(calls);
  for (const char* name : {"name", "tool_call_id"}) {
    if (const Field value = given[name]) message.other_fields[name] = value.text();
  }
  for (const char* name : kReasoningNames) {
    const Field reasoning = given[name];
    if (!reasoning || reasoning.text().empty()) continue;
    for (const char* other : kReasoningNames) message.other_fields[other] = reasoning.text();
    break;
  }
  for (const char* name : {"function_call", "audio"}) {
    if (const Field value = given[name]; value && !value.equals("[]")) value.reject("is not supported");
  }
  return message;
}

Json message_for_template(const Message& message, const Placeholders& placeholders,
                          const TextForTemplate& show) {
  Json result = Json::object();
  result["role"] = message.role;
  result["content"] =
      message.is_list ? content_as_list(message, show) : Json(content_as_string(message, placeholders, show));
  // Templates take the key for a sign of calls, so an empty list is left out.
  if (!message.calls.empty()) result["tool_calls"] = message.calls;
  result.update(message.other_fields);
  return result;
}

}  // namespace tenon
