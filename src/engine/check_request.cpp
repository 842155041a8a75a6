#include "engine/check_request.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "base/bytes.h"
#include "base/error.h"

namespace tenon {
namespace {

template <typename T>
void require(bool holds, const char* field, T value, std::string_view rule) {
  if (!holds) throw RequestError(field, "{} must be {}, and is {}", field, rule, value);
}

void check_token(TokenId token, const char* field, int vocab_size) {
  if (token < 0 || token >= vocab_size) {
    throw RequestError(field, "{} has token id {}, and this model's vocabulary runs from 0 to {}", field,
                       token, vocab_size - 1);
  }
}

void check_tokens(std::span<const TokenId> tokens, const char* field, const EngineLimits& limits) {
  for (const TokenId token : tokens) check_token(token, field, limits.vocab_size);
}

void check_prompt(const Request& request, const EngineLimits& limits) {
  if (request.prompt.empty())
    throw RequestError("prompt", "the prompt is empty: it needs at least one token");
  const bool generates = !request.pooling && request.params.max_tokens > 0;
  if (std::ssize(request.prompt) + (generates ? 1 : 0) > limits.max_model_len) {
    throw RequestError("prompt", "the prompt has {} tokens, and this model's maximum context length is {}{}",
                       request.prompt.size(), limits.max_model_len, generates ? ", output included" : "");
  }
  const int embedded = std::max(limits.vocab_size, limits.input_vocab_size);
  for (const TokenId token : request.prompt) check_token(token, "prompt", embedded);
}

void check_placement(const Request& request, const MediaSpec& spec) {
  int64_t end = 0;
  for (const auto& [item, positions] : request.media) {
    TENON_ASSERT(item && !positions.empty() && positions.size() == item->pieces.size());
    // A cross-attention cache is planned with room for one piece of each item.
    TENON_ASSERT(spec.splits_items() || positions.size() == 1);
    for (size_t i = 0; i < positions.size(); ++i) {
      TENON_ASSERT(spec.accepts(item->pieces[i]));
      const bool overlaps = positions[i] < end;
      end = int64_t{positions[i]} + spec.tokens_of(item->pieces[i]);
      if (overlaps || end > std::ssize(request.prompt)) {
        throw RequestError("prompt", "the prompt has {} tokens, and no room for the {} at position {}",
                           request.prompt.size(), spec.modality(), positions[i]);
      }
    }
  }
}

void check_media(const Request& request, const EngineLimits& limits) {
  if (request.media.empty()) {
    if (limits.task != Task::kTranscribe) return;
    throw RequestError("prompt", "the prompt has no audio, and Whisper does nothing without it");
  }
  if (!limits.media) throw RequestError("prompt", "the prompt has media, and this model takes only text");
  if (limits.pooling && limits.pooling->takes_whole_texts) {
    throw RequestError(
        "prompt",
        "the prompt has media, and Tenon pools such a prompt only by its last token (pooling_type LAST)");
  }
  const auto check_count = [](int64_t count, std::string_view modality, int most) {
    if (count <= most) return;
    throw RequestError("prompt", "the prompt has {} {} items, and the limit is {} (--limit-mm-per-prompt)",
                       count, modality, most);
  };
  const auto videos = std::ranges::count_if(request.media, &MediaItem::is_video, &PlacedMedia::item);
  check_count(videos, "video", limits.max_videos);
  check_count(std::ssize(request.media) - videos, limits.media->modality(), limits.max_media_items);
  check_placement(request, *limits.media);
  for (const auto& [item, positions] : request.media) {
    if (item->decoding_bytes <= limits.max_decoding_bytes) continue;
    throw RequestError("prompt", "the prompt has {} that takes {} to decode, and --media-pool-bytes is {}",
                       item->is_video()           ? "a video"
                       : limits.media->is_audio() ? "a clip"
                                                  : "an image",
                       format_bytes(item->decoding_bytes), format_bytes(limits.max_decoding_bytes));
  }
}

// Each condition is written so that NaN fails it.
void check_ranges(const SamplingParams& p) {
  require(p.temperature >= 0 && std::isfinite(p.temperature), "temperature", p.temperature, "0 or more");
  require(p.top_p > 0 && p.top_p <= 1, "top_p", p.top_p, "above 0 and at most 1");
  require(p.top_k >= -1, "top_k", p.top_k, "positive, or 0 or -1 for all tokens");
  require(p.min_p >= 0 && p.min_p <= 1, "min_p", p.min_p, "from 0 to 1");
  require(std::abs(p.presence_penalty) <= 2, "presence_penalty", p.presence_penalty, "from -2 to 2");
  require(std::abs(p.frequency_penalty) <= 2, "frequency_penalty", p.frequency_penalty, "from -2 to 2");
  require(p.repetition_penalty > 0 && std::isfinite(p.repetition_penalty), "repetition_penalty",
          p.repetition_penalty, "above 0");
  require(p.max_tokens >= 0, "max_tokens", p.max_tokens, "0 or more");
  require(p.min_tokens >= 0 && p.min_tokens <= p.max_tokens, "min_tokens", p.min_tokens,
          fmt::format("from 0 to max_tokens ({})", p.max_tokens));
}

void check_logprobs(std::optional<int> count, const char* field, const EngineLimits& limits) {
  if (!count) return;
  const int most = limits.max_logprobs < 0 ? limits.vocab_size : limits.max_logprobs;
  require(*count >= -1 && (*count < 0 ? limits.vocab_size : *count) <= most, field, *count,
          fmt::format("from 0 to {} (--max-logprobs)", most));
}

void check_allowed(const SamplingParams& params, const EngineLimits& limits) {
  if (!params.allowed_token_ids) return;
  const char* field = "allowed_token_ids";
  check_tokens(*params.allowed_token_ids, field, limits);
  std::set<TokenId> banned;
  if (params.min_tokens > 0) banned.insert(params.stop_token_ids.begin(), params.stop_token_ids.end());
  for (const std::vector<TokenId>& word : params.bad_words) {
    if (word.size() == 1) banned.insert(word.front());
  }
  if (std::ranges::all_of(*params.allowed_token_ids, [&](TokenId token) { return banned.contains(token); })) {
    throw RequestError(field, "{} must hold a token that neither bad_words nor min_tokens rules out", field);
  }
}

}  // namespace

void check_request(const Request& request, const EngineLimits& limits) {
  const SamplingParams& params = request.params;
  if (request.pooling.has_value() != limits.pooling.has_value()) {
    throw RequestError("model", "{}",
                       limits.pooling ? "this model pools, and generates no text"
                                      : "this model generates text; to pool, start it with --runner pooling");
  }
  check_prompt(request, limits);
  check_ranges(params);
  check_logprobs(params.logprobs, "logprobs", limits);
  check_logprobs(params.prompt_logprobs, "prompt_logprobs", limits);
  check_tokens(params.stop_token_ids, "stop_token_ids", limits);
  for (const auto& [token, bias] : params.logit_bias) {
    check_token(token, "logit_bias", limits.vocab_size);
    require(std::isfinite(bias), "logit_bias", bias, "finite");
  }
  for (const std::vector<TokenId>& word : params.bad_words) {
    if (word.empty()) throw RequestError("bad_words", "bad_words has a word with no tokens");
    check_tokens(word, "bad_words", limits);
  }
  check_allowed(params, limits);
  require(request.priority == 0 || limits.priorities, "priority", request.priority,
          "0 unless the server runs with --scheduling-policy priority");
  check_media(request, limits);
  TENON_ASSERT(request.probe == Probe::kNothing || (limits.alignment.heads > 0 && params.max_tokens == 1));
}

}  // namespace tenon
