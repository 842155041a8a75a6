#include <ctime>
#include "frontend/token_text.h"
#include "server/agents/responses.h"

namespace tenon {
namespace {

class ResponseReply final : public TurnReply {
 public:
  ResponseReply(const Frontend& frontend, TurnCall& call, ResponseSettings settings, ResponseStore& store,
                const HttpRequest& request, std::atomic<int>& in_flight)
      // A piece of the last response is held twice, on its way to the store and to the client.
      : TurnReply(frontend, call,
                  kReplyBytes + settings.members.size() + (settings.input ? settings.input->size() : 0),
                  *request.admission, in_flight),
        settings_(std::move(settings)),
        store_(store),
        owner_(request.api_key.value()) {}

 private:
  struct Spelling {
    std::string_view id_prefix;
    std::string_view item;
    std::string_view text;  // the type of the item's only part, and the start of the names of its events
  };

  static Spelling spelling_of(const Block& block) {
    if (block.kind == Kind::kCall) return {"fc", "function_call", "function_call_arguments"};
    if (block.kind == Kind::kReasoning) return {"rs", "reasoning", "reasoning_text"};
    return {"msg", "message", "output_text"};
  }

  // The store has it before the client has its end, so the client's next request finds it.
  Writing write_whole() override {
    std::shared_ptr<ResponseStore::Entry> entry;
    if (settings_.input) entry = std::make_shared<ResponseStore::Entry>(store_, owner_, response_id());
    JsonWriter body;
    for (Writing members = write_final_members(body); !members.finished();) {
      members.advance();
      const std::string piece = body.take();
      if (entry && !entry->grow(piece.size())) entry.reset();
      if (entry) entry->body.push_back(piece);
      co_yield json_.framing(piece);
    }
    if (!entry || !entry->grow(settings_.input->size())) {
      json_.framing(R"(,"store":false})");
      co_return;
    }
    json_.framing(entry->body.emplace_back(R"(,"store":true})"));
    entry->input = std::move(*settings_.input);
    store_.insert(std::move(entry));
  }

  Writing write_final_members(JsonWriter& json) {
    co_yield begin_response(json, is_cut_short() ? "incomplete" : "completed");
    co_yield write_blocks(json.key("output"));
    json.member("error", nullptr).key("incomplete_details");
    is_cut_short() ? json.begin_object().member("reason", "max_output_tokens").end_object()
                   : json.value(nullptr);
    json.key("usage").begin_object().member("input_tokens", prompt_tokens());
    json.key("input_tokens_details")
        .begin_object()
        .member("cached_tokens", output().cached_tokens)
        .member("cache_write_tokens", 0)
        .end_object();
    json.member("output_tokens", output().tokens.size());
    json.key("output_tokens_details")
        .begin_object()
        .member("reasoning_tokens", reasoning_tokens())
        .end_object();
    json.member("total_tokens", prompt_tokens() + output().tokens.size()).end_object();
  }

  Writing write_block(JsonWriter& json, const Block& block, PartEvents& text) override {
    open_item(json, block);
    if (block.kind == Kind::kCall) {
      co_yield write_string(json, block, text);
    } else {
      co_yield write_string(open_part(json.begin_array(), block), block, text);
      json.end_object().end_array();
    }
    json.member("status", is_cut_short() && text.current() == nullptr ? "incomplete" : "completed")
        .end_object();
  }

  Writing write_opening() override {
    co_yield write_state("response.created", nullptr);
    co_yield write_state("response.in_progress", nullptr);
  }

  void begin_block(const Block& block) override {
    open_item(begin_numbered("response.output_item.added").member("output_index", block.index).key("item"),
              block);
    block.kind == Kind::kCall ? json_.value("") : json_.begin_array().end_array();
    json_.member("status", "in_progress").end_object();
    end_event();
    if (block.kind == Kind::kCall) return;
    open_part(begin_within(block, "content_part", "added").key("part"), block).value("").end_object();
    end_event();
  }

  Writing write_delta(const Block& block, std::string_view text) override {
    co_yield write_text(begin_within(block, spelling_of(block).text, "delta").key("delta").begin_string(),
                        text);
    json_.end_string();
    co_yield end_text_event(block);
  }

  Writing end_block(const Block& block, const PartEvents& text) override {
    const bool is_call = block.kind == Kind::kCall;
    std::optional<PartEvents> again(text);
    begin_within(block, spelling_of(block).text, "done");
    if (is_call) json_.member("name", block.name);
    co_yield write_string(json_.key(is_call ? "arguments" : "text"), block, *again);
    end_text_event(block);
    if (!is_call) {
      open_part(begin_within(block, "content_part", "done").key("part"), block);
      co_yield write_string(json_, block, again.emplace(text));
      json_.end_object();
      end_event();
    }
    begin_numbered("response.output_item.done").member("output_index", block.index).key("item");
    co_yield write_block(json_, block, again.emplace(text));
    co_yield end_event();
  }

  Writing write_ending() override {
    begin_numbered(is_cut_short() ? "response.incomplete" : "response.completed").key("response");
    co_yield write_whole();
    end_event();
  }

  Writing write_failure(ApiError error) override { co_yield write_state("response.failed", &error); }

  // An event with the response as it is before any output, or after this failure.
  Writing write_state(std::string_view type, const ApiError* error) {
    co_yield begin_response(begin_numbered(type).key("response"),
                            error != nullptr ? "failed" : "in_progress");
    json_.key("output")
        .begin_array()
        .end_array()
        .member("usage", nullptr)
        .member("incomplete_details", nullptr);
    json_.member("store", error == nullptr && settings_.input).key("error");
    if (error != nullptr) {
      json_.begin_object().member("code", error->status == 400 ? "invalid_prompt" : "server_error");
      json_.member("message", repair_utf8(error->message)).end_object();
    } else {
      json_.value(nullptr);
    }
    json_.end_object();
    co_yield end_event();
  }

  Writing begin_response(JsonWriter& json, std::string_view status) const {
    json.begin_object().member("id", response_id()).member("object", "response").framing(",");
    const std::string_view members = settings_.members;
    for (size_t at = 0; at < members.size(); at += kPieceBytes / 2)
      co_yield json.framing(members.substr(at, kPieceBytes / 2));
    json.framing(",").member("created_at", created_).member("model", model()).member("status", status);
  }

  // As far as the key of its arguments, or of its list of parts.
  void open_item(JsonWriter& json, const Block& block) const {
    json.begin_object().member("id", item_id(block)).member("type", spelling_of(block).item);
    if (block.kind == Kind::kCall) {
      json.member("call_id", block_id("call", block)).member("name", block.name).key("arguments");
    } else if (block.kind == Kind::kReasoning) {
      json.key("summary").begin_array().end_array().key("content");
    } else {
      json.member("role", "assistant").key("content");
    }
  }

  // As far as the key of its text.
  static JsonWriter& open_part(JsonWriter& json, const Block& block) {
    json.begin_object().member("type", spelling_of(block).text);
    if (block.kind == Kind::kContent) json.key("annotations").begin_array().end_array();
    return json.key("text");
  }

  JsonWriter& begin_numbered(std::string_view type) {
    return begin_event(type).member("sequence_number", events_written_++);
  }

  JsonWriter& begin_within(const Block& block, std::string_view subject, std::string_view stage) {
    begin_numbered(fmt::format("response.{}.{}", subject, stage))
        .member("item_id", item_id(block))
        .member("output_index", block.index);
    return block.kind == Kind::kCall ? json_ : json_.member("content_index", 0);
  }

  JsonWriter& end_text_event(const Block& block) {
    if (block.kind == Kind::kContent) json_.key("logprobs").begin_array().end_array();
    return end_event();
  }

  std::string response_id() const { return "resp_" + id_; }
  std::string item_id(const Block& block) const { return block_id(spelling_of(block).id_prefix, block); }

  ResponseSettings settings_;
  ResponseStore& store_;
  const size_t owner_;
  const std::time_t created_ = std::time(nullptr);
  size_t events_written_ = 0;
};

}  // namespace

std::unique_ptr<PendingResponse> start_response(const Frontend& frontend, TurnCall& call,
                                                ResponseSettings settings, ResponseStore& store,
                                                const HttpRequest& request, std::atomic<int>& in_flight) {
  return std::make_unique<ResponseReply>(frontend, call, std::move(settings), store, request, in_flight);
}

}  // namespace tenon
