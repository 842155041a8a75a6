#include "server/agents/messages.h"

namespace tenon {
namespace {

class MessageReply final : public TurnReply {
 public:
  using TurnReply::TurnReply;

 private:
  Writing write_whole() override {
    begin_message();
    co_yield write_blocks(json_.key("content"));
    write_stop();
    write_usage(output().tokens.size());
    json_.end_object();
  }

  Writing write_block(JsonWriter& json, const Block& block, PartEvents& text) override {
    open_content(json, block);
    if (block.kind == Kind::kCall) {
      co_yield write_input(json, block, text);
    } else {
      co_yield write_string(json, block, text);
    }
    if (block.kind == Kind::kReasoning) json.member("signature", id_);
    json.end_object();
  }

  // It has to be an object, even if the model was cut short or wrote something else.
  static Writing write_input(JsonWriter& json, const Block& block, PartEvents& text) {
    const bool is_valid = is_object(block, text);
    for (; block.holds(text.current()); text.advance()) {
      if (is_valid) co_yield json.framing(text.current()->text);
    }
    if (!is_valid) json.framing("{}");
  }

  static bool is_object(const Block& block, PartEvents text) {
    std::string arguments;
    for (; block.holds(text.current()); text.advance()) arguments += text.current()->text;
    return arguments.starts_with('{') && arguments.find('\0') == std::string::npos && Json::accept(arguments);
  }

  Writing write_opening() override {
    begin_event("message_start").key("message");
    begin_message();
    json_.key("content")
        .begin_array()
        .end_array()
        .member("stop_reason", nullptr)
        .member("stop_sequence", nullptr);
    write_usage(0);
    json_.end_object();
    co_yield end_event();
  }

  void begin_block(const Block& block) override {
    open_content(begin_event("content_block_start").member("index", block.index).key("content_block"), block);
    block.kind == Kind::kCall ? json_.begin_object().end_object() : json_.value("");
    if (block.kind == Kind::kReasoning) json_.member("signature", "");
    json_.end_object();
    end_event();
  }

  Writing write_delta(const Block& block, std::string_view text) override {
    if (block.kind == Kind::kCall) return write_delta(block, "input_json_delta", "partial_json", text);
    if (block.kind == Kind::kReasoning) return write_delta(block, "thinking_delta", "thinking", text);
    return write_delta(block, "text_delta", "text", text);
  }

  Writing write_delta(const Block& block, std::string_view type, std::string_view key,
                      std::string_view text) {
    begin_event("content_block_delta").member("index", block.index).key("delta").begin_object();
    co_yield write_text(json_.member("type", type).key(key).begin_string(), text);
    json_.end_string().end_object();
    co_yield end_event();
  }

  Writing end_block(const Block& block, const PartEvents& /*text*/) override {
    // Nothing checks it, but some clients drop thinking that has none.
    if (block.kind == Kind::kReasoning) co_yield write_delta(block, "signature_delta", "signature", id_);
    begin_event("content_block_stop").member("index", block.index);
    co_yield end_event();
  }

  Writing write_ending() override {
    begin_event("message_delta").key("delta").begin_object();
    write_stop();
    json_.end_object();
    write_usage(output().tokens.size());
    end_event();
    begin_event("message_stop");
    co_yield end_event();
  }

  Writing write_failure(ApiError error) override {
    const std::string body = in_anthropic_form(error_response(error)).body;
    co_yield json_.framing("event: error\ndata: ").framing(body).framing("\n\n");
  }

  void begin_message() {
    json_.begin_object()
        .member("id", "msg_" + id_)
        .member("type", "message")
        .member("role", "assistant")
        .member("model", model());
  }

  // As far as the key of its text.
  void open_content(JsonWriter& json, const Block& block) const {
    json.begin_object();
    if (block.kind == Kind::kCall) {
      json.member("type", "tool_use")
          .member("id", block_id("toolu", block))
          .member("name", block.name)
          .key("input");
    } else {
      const std::string_view type = block.kind == Kind::kReasoning ? "thinking" : "text";
      json.member("type", type).key(type);
    }
  }

  void write_stop() {
    const auto* stop = std::get_if<std::string>(&output().stop_reason);
    const char* usual = has_calls() ? "tool_use" : "end_turn";
    json_.member("stop_reason", stop != nullptr  ? "stop_sequence"
                                : is_cut_short() ? "max_tokens"
                                                 : usual)
        .key("stop_sequence");
    stop != nullptr ? json_.value(*stop) : json_.value(nullptr);
  }

  // The three kinds of input add up to the prompt.
  void write_usage(size_t output_tokens) {
    const int cached = output().cached_tokens;
    json_.key("usage").begin_object().member("input_tokens", prompt_tokens() - cached);
    json_.member("cache_creation_input_tokens", 0).member("cache_read_input_tokens", cached);
    json_.member("output_tokens", output_tokens).end_object();
  }
};

}  // namespace

std::unique_ptr<PendingResponse> start_message(const Frontend& frontend, TurnCall& call,
                                               const Admission& admission, std::atomic<int>& in_flight) {
  return std::make_unique<MessageReply>(frontend, call, 0, admission, in_flight);
}

}  // namespace tenon
