// /v1/chat/completions: what it reads beyond the shared fields, and the shape of its choices.
#include "server/chat.h"
#include "frontend/prompt/conversation.h"
#include "frontend/token_text.h"
#include "frontend/tool_choice.h"
#include "server/api_call.h"
#include "server/chat_message.h"

namespace tenon {
namespace {

class ChatFormat final : public ReplyFormat {
 public:
  ChatFormat(const Frontend& frontend, ReplyOptions options, std::string role, std::string echoed,
             ReplyRules rules, int choices)
      : ReplyFormat(frontend, std::move(options)), role_(std::move(role)), echoed_(std::move(echoed)) {
    if (!rules.is_plain())
      parsed_.emplace(std::move(rules), frontend.options(), choices, this->options().stream);
  }

  size_t held_bytes() const override { return echoed_.capacity() + (parsed_ ? parsed_->held_bytes() : 0); }

  std::string_view object_name() const override {
    return options().stream ? "chat.completion.chunk" : "chat.completion";
  }

  std::string route_name_of(const std::string& field) const override {
    return field == "prompt" ? "messages" : field == "logprobs" ? "top_logprobs" : field;
  }

  Writing write_reply_members(JsonWriter& json, const ChoicePart& part) const override {
    return write_prompt_members(json, part);
  }

  bool has_opening() const override { return true; }

  void write_opening(JsonWriter& json, int index) const override {
    json.begin_object().member("index", index);
    json.key("delta").begin_object().member("role", role_).member("content", "").end_object();
    json.member("logprobs", nullptr).member("finish_reason", nullptr).end_object();
  }

  Writing write_choice(JsonWriter& json, const ChoicePart& part) override {
    json.begin_object().member("index", part.output.index);
    json.key(options().stream ? "delta" : "message").begin_object();
    if (!options().stream) json.member("role", role_);
    const std::string_view echoed = part.first ? echoed_ : std::string_view();
    if (parsed_) {
      co_yield parsed_->write(json, part, echoed);
    } else {
      json.key("content").begin_string();
      if (!echoed.empty()) co_yield write_text(json, echoed);
      for (size_t i = part.begin; i < part.end; ++i) co_yield write_output_text(json, part, i);
      json.end_string();
    }
    json.end_object().key("logprobs");
    if (part.request.params.logprobs) {
      co_yield write_logprobs(json, part);
    } else {
      json.value(nullptr);
    }
    write_ending(json, part, parsed_ ? parsed_->reason_for_stop(part.output.index) : "stop");
    if (begin_token_ids(json)) co_yield write_ids(json, part.tokens());
    json.end_object();
  }

 private:
  Writing write_logprobs(JsonWriter& json, const ChoicePart& part) const {
    json.begin_object().key("content").begin_array();
    for (size_t i = part.begin; i < part.end; ++i) {
      const PositionLogprobs& position = part.output.logprobs.at(i);
      write_token(json.begin_object(), position.chosen);
      json.key("top_logprobs").begin_array();
      for (const TokenLogprob& entry : position.top)
        co_yield write_token(json.begin_object(), entry).end_object();
      co_yield json.end_array().end_object();
    }
    json.end_array().end_object();
  }

  JsonWriter& write_token(JsonWriter& json, const TokenLogprob& entry) const {
    const std::string bytes = tokenizer()->token_bytes(entry.token);
    json.member("token", spells_ids() ? token_id_text(entry.token) : repair_utf8(bytes));
    json.member("logprob", clamped(entry.logprob)).key("bytes").begin_array();
    for (const char byte : bytes) json.value(static_cast<uint8_t>(byte));
    return json.end_array();
  }

  std::string role_;
  std::string echoed_;
  std::optional<MessageWriter> parsed_;  // none if all that the model writes is content
};

std::optional<int> read_logprobs(const Field& request) {
  const int count = request["top_logprobs"].get<int>().value_or(0);
  if (request["logprobs"].get<bool>().value_or(false)) return count;
  if (count != 0) request["top_logprobs"].reject("needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

ChatGeneration read_chat_generation(const Frontend& frontend, const Field& request,
                                    const Downloads* downloads, const ReplyOptions& reply, WorkLease& lease) {
  const Field max_tokens = request[request["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"];
  std::vector<Prompt> prompts;
  prompts.push_back(read_conversation(frontend, request, downloads, lease));
  GenerationRequest generation;
  try {
    generation =
        read_generation_request(frontend, request, std::move(prompts), max_tokens, std::nullopt, lease);
  } catch (const RequestError& error) {
    if (error.field() != "prompt") throw;
    throw RequestError("messages", "{}", error.what());
  }
  require_some_work(generation, reply, max_tokens);
  generation.params.logprobs = read_logprobs(request);
  ReplyRules rules = read_reply_rules(frontend, request, generation, lease);
  return {std::move(generation), std::move(rules)};
}

ApiCall read_chat_call(const Frontend& frontend, const Field& request, const Downloads* downloads,
                       ReplyOptions reply, WorkLease& lease) {
  auto [generation, rules] = read_chat_generation(frontend, request, downloads, reply, lease);

  // Without a generation prompt the model carries on in the last speaker's turn.
  const Field messages = request["messages"];
  const Field last = messages.item(messages.size() - 1);
  const std::string last_role = read_short_string(last["role"]);
  std::string role = adds_generation_prompt(request) ? frontend.options().response_role : last_role;
  std::string echoed = reply.echo && role == last_role ? text_of_last_message(request) : "";
  reply.id.insert(0, "chatcmpl-");
  auto format = std::make_unique<ChatFormat>(frontend, std::move(reply), std::move(role), std::move(echoed),
                                             std::move(rules), generation.n);
  return {std::move(generation), std::move(format)};
}

}  // namespace tenon
