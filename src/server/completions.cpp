// /v1/completions: what it reads beyond the shared fields, and the shape of its choices.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "frontend/token_text.h"
#include "server/api_call.h"

namespace tenon {
namespace {

constexpr int kUsualMaxTokens = 16;

// A token of the prompt or of the output.
struct Position {
  TokenId token;
  std::string piece;
  const PositionLogprobs* logprobs;  // null for the prompt's first token
};

// Goes through a part's tokens, after those of its prompt if that is echoed. Decoding them again for each
// list that needs them takes a little time, where keeping their text could take any amount of memory.
class Positions {
 public:
  Positions(const ChoicePart& part, ChoiceDecoder decoder, const Tokenizer* tokenizer, bool echoed)
      : part_(part),
        decoder_(std::move(decoder)),
        prompt_size_(echoed ? part.prompt().ids.size() : 0),
        in_output_(part.begin) {
    if (echoed && tokenizer != nullptr) prompt_decoder_.emplace(*tokenizer, part.prompt());
  }

  bool done() const { return in_prompt_ == prompt_size_ && in_output_ == part_.end; }

  Position next() {
    const ChoiceOutput& output = part_.output;
    if (in_prompt_ < prompt_size_) {
      const size_t i = in_prompt_++;
      return {part_.prompt().ids[i], prompt_decoder_ ? prompt_decoder_->next() : "",
              i == 0 ? nullptr : &output.prompt_logprobs.at(i - 1)};
    }
    const size_t i = in_output_++;
    return {output.tokens[i], decoder_.push(output.tokens[i], output.place_of(i)).piece,
            &output.logprobs.at(i)};
  }

 private:
  const ChoicePart& part_;
  ChoiceDecoder decoder_;
  std::optional<PromptDecoder> prompt_decoder_;
  size_t prompt_size_;
  size_t in_prompt_ = 0;
  size_t in_output_;
};

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

class CompletionFormat final : public ReplyFormat {
 public:
  using ReplyFormat::ReplyFormat;

  std::string_view object_name() const override { return "text_completion"; }

  std::string route_name_of(const std::string& field) const override {
    return field == "prompt_logprobs" && !options().prompt_logprobs ? "logprobs" : field;
  }

  Writing write_choice(JsonWriter& json, const ChoicePart& part) override {
    const bool echoed = options().echo && part.first;
    std::optional<Positions> positions;
    if (part.request.params.logprobs) positions.emplace(part, part.decoder, tokenizer(), echoed);

    json.begin_object().member("index", part.output.index).key("text").begin_string();
    if (echoed && tokenizer() != nullptr) co_yield write_echo(json, part);
    for (size_t i = part.begin; i < part.end; ++i) co_yield write_output_text(json, part, i);
    json.end_string().key("logprobs");
    if (positions) {
      co_yield write_logprobs(json, *positions, *part.request.params.logprobs, offsets_[part.output.index]);
    } else {
      json.value(nullptr);
    }
    write_ending(json, part);
    if (begin_token_ids(json)) co_yield write_ids(json, part.tokens());
    if (part.first) co_yield write_prompt_members(json, part);
    json.end_object();
  }

 private:
  Writing write_echo(JsonWriter& json, const ChoicePart& part) const {
    const Prompt& prompt = part.prompt();
    if (prompt.text) {
      co_yield write_text(json, *prompt.text);
      co_return;
    }
    PromptDecoder decoder(*tokenizer(), prompt);
    for (size_t i = 0; i < prompt.ids.size(); ++i) {
      json.text(decoder.next());
      co_yield json;
    }
  }

  std::string text_of(const Position& position) const {
    return spells_ids() ? token_id_text(position.token) : position.piece;
  }

  Writing write_logprobs(JsonWriter& json, const Positions& all, int count, size_t& offset) const {
    json.begin_object().key("text_offset").begin_array();
    for (Positions positions = all; !positions.done();) {
      json.value(offset);
      offset += count_characters(positions.next().piece);
      co_yield json;
    }
    json.end_array().key("token_logprobs").begin_array();
    for (Positions positions = all; !positions.done();) {
      const PositionLogprobs* logprobs = positions.next().logprobs;
      logprobs != nullptr ? json.value(clamped(logprobs->chosen.logprob)) : json.value(nullptr);
      co_yield json;
    }
    json.end_array().key("tokens").begin_array();
    for (Positions positions = all; !positions.done();) {
      json.value(text_of(positions.next()));
      co_yield json;
    }
    json.end_array().key("top_logprobs").begin_array();
    for (Positions positions = all; !positions.done();) {
      const Position position = positions.next();
      co_yield write_alternatives(json, position, count);
    }
    json.end_array().end_object();
  }

  // An object keyed by text, in which the chosen token has the same spelling as in `tokens`.
  Writing write_alternatives(JsonWriter& json, const Position& position, int count) const {
    if (position.logprobs == nullptr) {
      json.value(nullptr);
      co_return;
    }
    std::unordered_set<std::string> keys;
    json.begin_object().member(*keys.insert(text_of(position)).first,
                               clamped(position.logprobs->chosen.logprob));
    for (const TokenLogprob& entry : likeliest(*position.logprobs, count)) {
      if (entry.token == position.token) continue;
      std::string key =
          spells_ids() ? token_id_text(entry.token) : distinct_token_text(*tokenizer(), entry.token);
      // Two tokens can have one text, such as a letter and its byte.
      if (!keys.insert(key).second) key = token_id_text(entry.token);
      json.member(key, clamped(entry.logprob));
      co_yield json;
    }
    co_yield json.end_object();
  }

  std::unordered_map<int, size_t> offsets_;  // characters so far, for each choice
};

}  // namespace

ApiCall read_completion_call(const Frontend& frontend, const Field& request, ReplyOptions reply,
                             WorkLease& lease) {
  const Field max_tokens = request["max_tokens"];
  // An explicit null asks for no limit.
  const auto usual = max_tokens.is_null() ? std::nullopt : std::optional(kUsualMaxTokens);
  GenerationRequest generation = read_generation_request(
      frontend, request, read_prompts(frontend, request, lease), max_tokens, usual, lease);
  require_some_work(generation, reply, max_tokens);

  SamplingParams& params = generation.params;
  params.logprobs = request["logprobs"].get<int>();
  if (reply.echo && params.logprobs) {
    // One pass over the prompt serves both fields. -1 is the most; anything lower is left to be refused.
    const auto [low, high] = std::minmax({*params.logprobs, reply.prompt_logprobs.value_or(0)});
    params.prompt_logprobs = low < 0 ? low : high;
  }
  for (Prompt& prompt : generation.prompts) {
    if (reply.echo && params.logprobs && prompt.text) find_added_tokens(*frontend.tokenizer(), prompt, lease);
    // With log-probabilities the echo is what the tokens decode to, so that offsets agree with it even where
    // the tokenizer has normalized the text.
    if (!reply.echo || params.logprobs) prompt.text.reset();
  }
  reply.id.insert(0, "cmpl-");
  return {std::move(generation), std::make_unique<CompletionFormat>(frontend, std::move(reply))};
}

}  // namespace tenon
