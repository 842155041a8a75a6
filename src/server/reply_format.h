#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "frontend/choice.h"
#include "frontend/frontend.h"
#include "server/writing.h"

namespace tenon {

// What a request says about its reply, as opposed to what is generated.
struct ReplyOptions {
  std::string id;
  std::string model;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool prompt_tokens_details = false;
  bool echo = false;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  // What the request asked for under this name. The engine may be asked for more, to echo.
  std::optional<int> prompt_logprobs;
};

// Some of one choice's tokens, with what is needed to write them.
struct ChoicePart {
  const ChoiceOutput& output;
  size_t begin;  // in `output.tokens`
  size_t end;
  bool first;  // whether it begins its choice
  const GenerationRequest& request;
  ChoiceDecoder& decoder;  // at `begin`; writing the part's text takes it to `end`

  const Prompt& prompt() const { return request.prompts[output.index / request.n]; }
  std::span<const TokenId> tokens() const { return std::span(output.tokens).subspan(begin, end - begin); }
  bool last() const { return output.finish && !output.failed() && end == output.tokens.size(); }
};

// The parts of a reply in which completions and chat differ, and helpers for those in which they agree.
class ReplyFormat {
 public:
  ReplyFormat(const Frontend& frontend, ReplyOptions options)
      : tokenizer_(frontend.tokenizer()), options_(std::move(options)) {}
  virtual ~ReplyFormat() = default;

  const ReplyOptions& options() const { return options_; }

  // What it keeps of the request, besides its options.
  virtual size_t held_bytes() const { return 0; }

  virtual std::string_view object_name() const = 0;
  // Members of the reply itself, from the part that opens choice 0.
  virtual Writing write_reply_members(JsonWriter& /*json*/, const ChoicePart& /*part*/) const { co_return; }
  // The choice of a chunk that has to come before a streamed choice's first output, if there is one.
  virtual bool has_opening() const { return false; }
  virtual void write_opening(JsonWriter& /*json*/, int /*index*/) const {}
  virtual Writing write_choice(JsonWriter& json, const ChoicePart& part) = 0;

  // The name under which this route knows a field that the engine or the front end has refused.
  virtual std::string route_name_of(const std::string& field) const = 0;

 protected:
  const Tokenizer* tokenizer() const { return tokenizer_; }
  bool spells_ids() const { return options_.tokens_as_ids || tokenizer_ == nullptr; }

  // JSON has no minus infinity.
  static float clamped(float logprob) { return logprob < -9999 ? -9999 : logprob; }
  static std::span<const TokenLogprob> likeliest(const PositionLogprobs& position, int count);

  // Adds a token's text to the string that `json` has open.
  static JsonWriter& write_output_text(JsonWriter& json, const ChoicePart& part, size_t token);
  // finish_reason and stop_reason. `stopped` is the former for a choice that ended by itself.
  static void write_ending(JsonWriter& json, const ChoicePart& part, std::string_view stopped = "stop");
  // Whether the part's ids are to follow.
  bool begin_token_ids(JsonWriter& json) const {
    return begin_optional(json, "token_ids", options_.return_token_ids);
  }
  // prompt_token_ids and prompt_logprobs.
  Writing write_prompt_members(JsonWriter& json, const ChoicePart& part) const;

 private:
  // Writes the key if the member is wanted. If not, it is null in a whole reply and left out of a chunk.
  bool begin_optional(JsonWriter& json, std::string_view name, bool wanted) const;

  const Tokenizer* tokenizer_;
  ReplyOptions options_;
};

}  // namespace tenon
