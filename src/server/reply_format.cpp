#include "server/reply_format.h"

#include <algorithm>

#include "frontend/token_text.h"

namespace tenon {

std::span<const TokenLogprob> ReplyFormat::likeliest(const PositionLogprobs& position, int count) {
  const std::span all(position.top);
  return count < 0 ? all : all.first(std::min<size_t>(count, all.size()));
}

bool ReplyFormat::begin_optional(JsonWriter& json, std::string_view name, bool wanted) const {
  if (wanted) {
    json.key(name);
  } else if (!options_.stream) {
    json.member(name, nullptr);
  }
  return wanted;
}

JsonWriter& ReplyFormat::write_output_text(JsonWriter& json, const ChoicePart& part, size_t token) {
  return json.text(part.decoder.push(part.output.tokens[token], part.output.place_of(token)).text);
}

void ReplyFormat::write_ending(JsonWriter& json, const ChoicePart& part, std::string_view stopped) {
  if (!part.last()) {
    json.member("finish_reason", nullptr).member("stop_reason", nullptr);
    return;
  }
  const ChoiceOutput& output = part.output;
  json.member("finish_reason", output.finish == FinishReason::kStop ? stopped : "length").key("stop_reason");
  if (const auto* text = std::get_if<std::string>(&output.stop_reason)) {
    json.value(*text);
  } else if (const auto* token = std::get_if<TokenId>(&output.stop_reason)) {
    json.value(*token);
  } else {
    json.value(nullptr);
  }
}

Writing ReplyFormat::write_prompt_members(JsonWriter& json, const ChoicePart& part) const {
  if (begin_optional(json, "prompt_token_ids", options_.return_token_ids))
    co_yield write_ids(json, part.prompt().ids);
  if (!begin_optional(json, "prompt_logprobs", options_.prompt_logprobs.has_value())) co_return;

  const auto write_entry = [&](const TokenLogprob& entry) {
    json.key(std::to_string(entry.token)).begin_object();
    json.member("logprob", clamped(entry.logprob)).member("rank", entry.rank).key("decoded_token");
    tokenizer_ != nullptr ? json.value(token_text(*tokenizer_, entry.token)) : json.value(nullptr);
    json.end_object();
  };
  json.begin_array().value(nullptr);
  for (const PositionLogprobs& position : part.output.prompt_logprobs) {
    json.begin_object();
    write_entry(position.chosen);
    for (const TokenLogprob& entry : likeliest(position, *options_.prompt_logprobs)) {
      if (entry.token != position.chosen.token) write_entry(entry);
      co_yield json;
    }
    co_yield json.end_object();
  }
  json.end_array();
}

}  // namespace tenon
