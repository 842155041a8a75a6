#pragma once

#include <optional>
#include <string>
#include "server/agents/field_names.h"
#include "server/chat.h"
#include "server/generation_reply.h"
#include "server/part_events.h"

namespace tenon {

// A request for the model's next turn in a conversation, checked and tokenized.
struct TurnCall {
  ChatGeneration chat;
  FieldNames names;
  bool stream = false;
};

// A reply that is a list of blocks, each of which is reasoning, text or a call. It keeps the tokens, and
// decodes a block again whenever it has to be written whole.
class TurnReply : public GenerationReply {
 public:
  // It takes the call's names only once the engine has taken the request. Throws RequestError or PoolIsBusy.
  TurnReply(const Frontend& frontend, TurnCall& call, uint64_t held_bytes, const Admission& admission,
            std::atomic<int>& in_flight);

  std::optional<TokenCounts> tokens() const final {
    return TokenCounts{prompt_tokens(), output_.tokens.size()};
  }

 protected:
  using Kind = ReplyEvent::Kind;

  struct Block {
    Kind kind;
    size_t index;
    std::string name;  // of a call's function

    bool holds(const ReplyEvent* event) const {
      return event != nullptr && event->kind == (kind == Kind::kCall ? Kind::kArguments : kind);
    }
  };

  virtual Writing write_whole() = 0;
  // It has to take `text` to the end of the block.
  virtual Writing write_block(JsonWriter& json, const Block& block, PartEvents& text) = 0;

  // The events of a stream. The opening waits for the first token, as chat's does.
  virtual Writing write_opening() = 0;
  virtual void begin_block(const Block& block) = 0;
  virtual Writing write_delta(const Block& block, std::string_view text) = 0;
  virtual Writing end_block(const Block& block, const PartEvents& text) = 0;
  virtual Writing write_ending() = 0;
  virtual Writing write_failure(ApiError error) = 0;

  // An array of every block.
  Writing write_blocks(JsonWriter& json);
  // A string of all the block's text.
  Writing write_string(JsonWriter& json, const Block& block, PartEvents& text);

  JsonWriter& begin_event(std::string_view type);
  JsonWriter& end_event() { return json_.end_object().framing("\n\n"); }

  std::string block_id(std::string_view prefix, const Block& block) const;
  const std::string& model() const { return generation_.request().model.name; }
  size_t prompt_tokens() const { return generation_.request().prompts.front().ids.size(); }
  const ChoiceOutput& output() const { return output_; }
  bool is_cut_short() const { return output_.finish == FinishReason::kLength; }
  // These two count the blocks that have been written.
  size_t reasoning_tokens() const { return reasoning_tokens_; }
  bool has_calls() const { return has_calls_; }

  const std::string id_;

 private:
  Writing write_backlog() final;
  ApiError explain(const ChoiceOutput& failed) const final;
  void keep(ChoiceOutput more);
  Writing write_events();
  Block open_block(PartEvents& events, size_t index);

  const ReplyRules rules_;
  const FieldNames names_;
  ChoiceOutput output_;  // all so far
  ChoiceDecoder decoder_;
  ChoicePart part_;
  size_t reasoning_tokens_ = 0;
  size_t string_end_ = 0;  // the tokens as far as the end of the last string that was written
  bool has_calls_ = false;

  // Where a stream has got to.
  PartEvents events_;
  std::optional<Block> block_;
  std::optional<PartEvents> block_start_;
};

}  // namespace tenon
