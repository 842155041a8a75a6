#include "frontend/generation_cost.h"

#include <algorithm>
#include <array>

#include "grammar/constraint.h"

namespace tenon {
namespace {

constexpr uint64_t kAllocation = 24;  // malloc's header and rounding
constexpr uint64_t kGrowth = 2;       // a vector's capacity over its size
// The engine's records of a sequence, its decoders, and its parts on their way to the reader.
constexpr uint64_t kSequence = 2048;
// An entry in a set or a map.
constexpr uint64_t kNode = 128;
constexpr uint64_t kOrdinaryReply = 2048;  // tokens

// Its id, and its share of a block's hash and entry in the block table.
uint64_t engine_bytes_per_token(int block_size) {
  constexpr uint64_t kBlock = 32 + 4;
  return kGrowth * sizeof(TokenId) + (kGrowth * kBlock + block_size - 1) / block_size;
}

// The sampling fields and the state of the search for stop strings, of which each sequence has its own.
uint64_t bytes_of_fields(const GenerationRequest& request) {
  const SamplingParams& params = request.params;
  uint64_t bytes = request.cache_salt.size() + params.logit_bias.size() * sizeof(params.logit_bias.front()) +
                   params.stop_token_ids.size() * sizeof(TokenId);
  if (params.allowed_token_ids) bytes += params.allowed_token_ids->size() * sizeof(TokenId);
  for (const auto& word : params.bad_words)
    bytes += sizeof(std::vector<TokenId>) + kAllocation + word.size() * sizeof(TokenId);
  size_t longest = 0;
  for (const std::string& stop : request.stop) longest = std::max(longest, stop.size());
  return bytes + 2 * (request.stop.size() * sizeof(uint32_t) + kGrowth * longest);
}

// What all sequences share, and what checking or submitting one takes for a moment.
uint64_t bytes_of_request(const GenerationRequest& request) {
  uint64_t bytes = 2 * kGrowth * bytes_of_fields(request) + kNode * request.params.stop_token_ids.size();
  for (const std::string& stop : request.stop) bytes += 2 * kNode + stop.size() * (2 + sizeof(uint32_t));
  for (const Prompt& prompt : request.prompts) {
    bytes += kNode + prompt.ids.capacity() * sizeof(TokenId) + (prompt.text ? prompt.text->capacity() : 0);
  }
  return bytes;
}

}  // namespace

GenerationCost cost_of(const GenerationRequest& request, const EngineLimits& limits, int block_size) {
  const SamplingParams& params = request.params;
  const uint64_t n = request.n;
  uint64_t prompt_tokens = 0;
  uint64_t output_tokens = 0;
  uint64_t media_bytes = 0;
  for (const Prompt& prompt : request.prompts) {
    media_bytes += prompt.media_bytes;
    for (const PlacedMedia& placed : prompt.media) media_bytes += n * kNode * (1 + placed.positions.size());
    prompt_tokens += n * prompt.ids.size();
    output_tokens += n * std::min<int64_t>(params.max_tokens, limits.max_model_len - std::ssize(prompt.ids));
  }

  // The engine's entries are moved to the reader, not copied. Writing one position takes a set of its texts.
  const auto bytes_of_logprobs = [&](std::optional<int> count, uint64_t positions,
                                     uint64_t growth) -> uint64_t {
    if (!count) return 0;
    const uint64_t listed = *count < 0 ? limits.vocab_size : std::min(*count, limits.vocab_size);
    return positions * (growth * sizeof(PositionLogprobs) + kAllocation + listed * sizeof(TokenLogprob)) +
           listed * kNode;
  };

  const uint64_t per_prompt_token = engine_bytes_per_token(block_size);
  const uint64_t per_output_token =
      per_prompt_token + kGrowth * sizeof(TokenId) +
      (request.format_rules ? grammar::bytes_per_token(*request.format_rules) : 0);
  // A short reply never pauses. Log-probabilities would use up the open capacity within the length of
  // ordinary replies, so those of an ordinary reply are charged firmly.
  constexpr uint64_t kShortReply = 256;
  const uint64_t choices = n * request.prompts.size();
  const uint64_t firm_tokens =
      request.open_ended ? std::min(output_tokens, choices * (params.logprobs ? kOrdinaryReply : kShortReply))
                         : output_tokens;
  const auto bytes_of_output = [&](uint64_t tokens) {
    return tokens * per_output_token + bytes_of_logprobs(params.logprobs, tokens, kGrowth);
  };
  const uint64_t open_bytes_per_token = request.open_ended ? bytes_of_output(1) - bytes_of_output(0) : 0;

  // The cache may drop a grammar that is in use.
  const uint64_t format_bytes = request.format_rules
                                    ? grammar::bytes_of(*request.format_rules, choices, limits.vocab_size) +
                                          2 * request.format->source.text_bytes()
                                    : 0;

  const uint64_t pooled_rows = !request.pooling                 ? 0
                               : is_per_token(*request.pooling) ? prompt_tokens
                                                                : choices;
  const uint64_t pooled_bytes = limits.pooling ? pooled_rows * limits.pooling->width * sizeof(float) : 0;
  using Part = std::pair<uint64_t, std::string_view>;
  const std::array parts{
      Part{bytes_of_request(request) + prompt_tokens * per_prompt_token + media_bytes, "prompt"},
      Part{choices * (kSequence + bytes_of_fields(request)) + format_bytes, "n"},
      Part{bytes_of_logprobs(params.prompt_logprobs, prompt_tokens, 1), "prompt_logprobs"},
      Part{bytes_of_output(firm_tokens), "max_tokens"},
      Part{pooled_bytes, "input"},
  };
  GenerationCost cost{.charge = {.open = (output_tokens - firm_tokens) * open_bytes_per_token},
                      .firm_tokens = firm_tokens,
                      .open_bytes_per_token = open_bytes_per_token,
                      .costliest_field = std::ranges::max(parts).second};
  for (const Part& part : parts) cost.charge.firm += part.first;
  return cost;
}

}  // namespace tenon
