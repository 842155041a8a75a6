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
  std::string_view piece;
  const PositionLogprobs* logprobs;  // null for the prompt's first token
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

  void write_choice(JsonWriter& json, const ChoicePart& part) override {
    const ChoiceOutput& output = part.output;
    const std::vector<std::string> echoed = echo_of(part);
    std::string text;
    for (const std::string& piece : echoed) text += piece;
    text += output.text;

    json.begin_object().member("index", output.index).member("text", text).key("logprobs");
    if (const std::optional<int> count = part.request.params.logprobs) {
      write_logprobs(json, positions_of(part, echoed), *count, offsets_[output.index]);
    } else {
      json.value(nullptr);
    }
    write_ending(json, output);
    if (part.first) write_prompt_members(json, part);
    json.end_object();
  }

 private:
  // With log-probabilities, a piece for each token, so that offsets agree with the text even where the
  // tokenizer has normalized it.
  std::vector<std::string> echo_of(const ChoicePart& part) const {
    if (!options().echo || !part.first) return {};
    const Prompt& prompt = part.prompt();
    if (tokenizer() == nullptr) return std::vector<std::string>(prompt.ids.size());
    if (prompt.text && !part.request.params.logprobs) return {*prompt.text};
    return prompt_pieces(*tokenizer(), prompt);
  }

  static std::vector<Position> positions_of(const ChoicePart& part, const std::vector<std::string>& echoed) {
    const ChoiceOutput& output = part.output;
    std::vector<Position> positions;
    positions.reserve(echoed.size() + output.tokens.size());
    for (size_t i = 0; i < echoed.size(); ++i) {
      positions.push_back(
          {part.prompt().ids[i], echoed[i], i == 0 ? nullptr : &output.prompt_logprobs.at(i - 1)});
    }
    for (size_t i = 0; i < output.tokens.size(); ++i) {
      positions.push_back({output.tokens[i], output.pieces[i], &output.logprobs.at(i)});
    }
    return positions;
  }

  std::string text_of(const Position& position) const {
    return spells_ids() ? token_id_text(position.token) : std::string(position.piece);
  }

  void write_logprobs(JsonWriter& json, const std::vector<Position>& positions, int count,
                      size_t& offset) const {
    json.begin_object().key("text_offset").begin_array();
    for (const Position& position : positions) {
      json.value(offset);
      offset += count_characters(position.piece);
    }
    json.end_array().key("token_logprobs").begin_array();
    for (const Position& position : positions) {
      position.logprobs != nullptr ? json.value(clamped(position.logprobs->chosen.logprob))
                                   : json.value(nullptr);
    }
    json.end_array().key("tokens").begin_array();
    for (const Position& position : positions) json.value(text_of(position));
    json.end_array().key("top_logprobs").begin_array();
    for (const Position& position : positions) write_alternatives(json, position, count);
    json.end_array().end_object();
  }

  // An object keyed by text, in which the chosen token has the same spelling as in `tokens`.
  void write_alternatives(JsonWriter& json, const Position& position, int count) const {
    if (position.logprobs == nullptr) {
      json.value(nullptr);
      return;
    }
    std::unordered_set<std::string> keys{text_of(position)};
    json.begin_object().member(*keys.begin(), clamped(position.logprobs->chosen.logprob));
    for (const TokenLogprob& entry : likeliest(*position.logprobs, count)) {
      if (entry.token == position.token) continue;
      std::string key =
          spells_ids() ? token_id_text(entry.token) : distinct_token_text(*tokenizer(), entry.token);
      // Two tokens can have one text, such as a letter and its byte.
      if (!keys.insert(key).second) key = token_id_text(entry.token);
      json.member(key, clamped(entry.logprob));
    }
    json.end_object();
  }

  std::unordered_map<int, size_t> offsets_;  // characters so far, for each choice
};

}  // namespace

ApiCall read_completion_call(const Frontend& frontend, const Field& request, ReplyOptions reply) {
  const Field max_tokens = request["max_tokens"];
  // An explicit null asks for no limit.
  const auto usual = max_tokens.is_null() ? std::nullopt : std::optional(kUsualMaxTokens);
  GenerationRequest generation =
      read_generation_request(frontend, request, read_prompts(frontend, request), max_tokens, usual);
  require_some_work(generation, reply, max_tokens);

  SamplingParams& params = generation.params;
  params.logprobs = request["logprobs"].get<int>();
  if (reply.echo && params.logprobs) {
    // One pass over the prompt serves both fields. -1 is the most; anything lower is left to be refused.
    const auto [low, high] = std::minmax({*params.logprobs, reply.prompt_logprobs.value_or(0)});
    params.prompt_logprobs = low < 0 ? low : high;
  }
  reply.id.insert(0, "cmpl-");
  return {std::move(generation), std::make_unique<CompletionFormat>(frontend, std::move(reply))};
}

}  // namespace tenon
