#include "server/agents/turn_reply.h"

#include <algorithm>
#include "server/request_log.h"

namespace tenon {
namespace {

// The stream's own, the start of its block, and those that read a block again.
constexpr size_t kParsers = 6;

}  // namespace

TurnReply::TurnReply(const Frontend& frontend, TurnCall& call, uint64_t held_bytes,
                     const Admission& admission, std::atomic<int>& in_flight)
    : GenerationReply(frontend, std::move(call.chat.generation), call.stream,
                      held_bytes + bytes_of_parsers(call.chat.rules, kParsers), admission.lease(),
                      admission.waker(), in_flight),
      id_(random_id()),
      rules_(std::move(call.chat.rules)),
      names_(std::move(call.names)),
      decoder_(generation_.decoder(0)),
      part_{output_, 0, 0, true, generation_.request(), decoder_},
      events_(part_, rules_) {}

Writing TurnReply::write_backlog() {
  const bool is_first = output_.tokens.empty();
  for (ChoiceOutput& more : backlog_) keep(std::move(more));
  if (stream_) {
    if (is_first) co_yield write_opening();
    co_yield write_events();
  } else {
    co_yield write_whole();
  }
  complete_ = output_.finish.has_value();
}

void TurnReply::keep(ChoiceOutput more) {
  if (!output_.tokens.empty()) {
    output_.tokens.insert(output_.tokens.end(), more.tokens.begin(), more.tokens.end());
    more.tokens = std::move(output_.tokens);
    more.cached_tokens = output_.cached_tokens;
  }
  output_ = std::move(more);
  part_.end = output_.tokens.size();
}

Writing TurnReply::write_events() {
  while (const ReplyEvent* event = events_.current()) {
    if (block_ && block_->holds(event)) {
      co_yield write_delta(*block_, event->text);
      events_.advance();
      continue;
    }
    if (block_) co_yield end_block(*block_, *block_start_);
    block_ = open_block(events_, block_ ? block_->index + 1 : 0);
    block_start_.emplace(events_);
    begin_block(*block_);
  }
  if (output_.failed()) {
    co_yield write_failure(explain(output_));
  } else if (output_.finish) {
    if (block_) co_yield end_block(*block_, *block_start_);
    co_yield write_ending();
  }
}

TurnReply::Block TurnReply::open_block(PartEvents& events, size_t index) {
  Block block{events.current()->kind, index};
  if (block.kind == Kind::kCall) {
    block.name = events.current()->text;
    events.advance();
    has_calls_ = true;
  }
  return block;
}

Writing TurnReply::write_blocks(JsonWriter& json) {
  json.begin_array();
  PartEvents events(part_, rules_);
  string_end_ = 0;
  for (size_t index = 0; events.current() != nullptr; ++index) {
    const Block block = open_block(events, index);
    const size_t begin = string_end_;
    co_yield write_block(json, block, events);
    if (block.kind == Kind::kReasoning) reasoning_tokens_ += string_end_ - begin;
    co_yield json;
  }
  json.end_array();
}

Writing TurnReply::write_string(JsonWriter& json, const Block& block, PartEvents& text) {
  json.begin_string();
  for (; block.holds(text.current()); text.advance()) {
    string_end_ = text.tokens_read();
    co_yield write_text(json, text.current()->text);
  }
  json.end_string();
}

JsonWriter& TurnReply::begin_event(std::string_view type) {
  return json_.framing("event: ").framing(type).framing("\ndata: ").begin_object().member("type", type);
}

// OpenAI's chat takes ids of at most 40 characters.
std::string TurnReply::block_id(std::string_view prefix, const Block& block) const {
  return fmt::format("{}_{:.24}{}", prefix, id_, block.index);
}

ApiError TurnReply::explain(const ChoiceOutput& failed) const {
  ApiError error = error_of(failed);
  if (error.param.empty()) return error;
  const RequestError reworded = names_.reword(error.param, error.message);
  return {error.status, reworded.what(), reworded.field()};
}

}  // namespace tenon
