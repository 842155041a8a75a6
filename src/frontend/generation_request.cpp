#include "frontend/generation_request.h"

#include <algorithm>
#include <charconv>

#include "frontend/limits.h"
#include "frontend/structured.h"

namespace tenon {
namespace {

constexpr float kMaxBias = 100;

// One string or a list of them.
std::vector<std::string> read_phrases(const Field& field, size_t limit) {
  if (!field) return {};
  if (!field.is_string() && !field.is_array()) field.reject_type("a string or an array of strings");
  const size_t count = field.is_array() ? field.size() : 1;
  if (count > limit) field.reject("holds {} strings, and the limit is {}", count, limit);
  std::vector<std::string> phrases;
  for (size_t i = 0; i < count; ++i) {
    const Field phrase = field.is_array() ? field.item(i) : field;
    if (!phrase) phrase.reject_type("a string");
    if (phrases.emplace_back(read_short_string(phrase)).empty()) phrase.reject("must not be an empty string");
  }
  return phrases;
}

// A word has other tokens after a space than at the start of a line, so both spellings are banned.
std::vector<std::vector<TokenId>> read_bad_words(const Frontend& frontend, const Field& field,
                                                 WorkLease& lease) {
  std::vector<std::vector<TokenId>> sequences;
  for (const std::string& word : read_phrases(field, kMaxBadWords)) {
    const size_t start = word.find_first_not_of(' ');
    const std::string bare = start == std::string::npos ? word : word.substr(start);
    for (const std::string& spelling : {bare, " " + bare}) {
      std::vector<TokenId> ids =
          tokenize(frontend.tokenizer_for(field.path()), spelling, false, lease, field.path());
      if (!ids.empty()) sequences.push_back(std::move(ids));
    }
  }
  return sequences;
}

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field) {
  std::vector<std::pair<TokenId, float>> biases;
  field.for_each_member([&](const std::string& key, const Field& bias) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      field.reject("must have token ids as keys, not \"{:.100}\"", key);
    }
    biases.emplace_back(id, std::clamp(bias.as<float>(), -kMaxBias, kMaxBias));
  });
  return biases;
}

std::optional<uint64_t> read_seed(const Field& field) {
  if (!field.is_negative()) return field.get<uint64_t>();
  const auto seed = field.as<int64_t>();
  return seed == -1 ? std::nullopt : std::optional(static_cast<uint64_t>(seed));
}

SamplingParams read_sampling(const Frontend& frontend, const Field& request, WorkLease& lease) {
  SamplingParams params = frontend.defaults().sampling;
  read_shared_sampling_fields(request, params);
  params.logit_bias = read_logit_bias(request["logit_bias"]);
  params.allowed_token_ids = request["allowed_token_ids"].get<std::vector<TokenId>>();
  params.bad_words = read_bad_words(frontend, request["bad_words"], lease);
  params.seed = read_seed(request["seed"]);
  params.prompt_logprobs = request["prompt_logprobs"].get<int>();
  request["min_tokens"].read(params.min_tokens);
  request["stop_token_ids"].read(params.stop_token_ids);

  // The engine walks these at every step, and only repeats could make them longer.
  const auto check_length = [&](std::string_view name, size_t length) {
    const int most = frontend.engine().limits().vocab_size;
    if (std::cmp_greater(length, most)) {
      request[name].reject("holds {} ids, and the vocabulary has only {}", length, most);
    }
  };
  check_length("logit_bias", params.logit_bias.size());
  check_length("stop_token_ids", params.stop_token_ids.size());
  if (params.allowed_token_ids) check_length("allowed_token_ids", params.allowed_token_ids->size());
  return params;
}

// Keeps the end of each prompt. -1 keeps as much as leaves room for the output.
void truncate(std::vector<Prompt>& prompts, const Field& field, int room) {
  if (!field) return;
  const int count = field.as<int>();
  if (count < 1 && count != -1) field.reject_type("at least 1, or -1 for as many as fit");
  const auto kept = static_cast<size_t>(count == -1 ? std::max(room, 1) : count);
  for (Prompt& prompt : prompts) {
    if (prompt.ids.size() <= kept) continue;
    const auto dropped = static_cast<int>(prompt.ids.size() - kept);
    for (PlacedMedia& placed : prompt.media) {
      for (int& position : placed.positions) {
        if (position < dropped) {
          field.reject("would keep {} tokens and so cut into an image or a clip, which needs the last {}",
                       kept, std::ssize(prompt.ids) - position);
        }
        position -= dropped;
      }
    }
    prompt.ids.erase(prompt.ids.begin(), prompt.ids.begin() + dropped);
    prompt.ids.shrink_to_fit();
    prompt.text.reset();
  }
}

// Clients match on the words "maximum context length" to know that they should shorten a conversation.
void check_fits(const Prompt& prompt, int max_model_len, const Field& max_tokens, int output_tokens) {
  const auto room = max_model_len - std::ssize(prompt.ids);
  if (room >= output_tokens) return;
  if (room < 1) {
    throw RequestError("prompt",
                       "prompt has {} tokens, but this model's maximum context length is {} tokens, output "
                       "included. Shorten it, or set truncate_prompt_tokens",
                       prompt.ids.size(), max_model_len);
  }
  max_tokens.reject(
      "is {}, but this model's maximum context length is {} tokens and the prompt has {}. Ask for at most {}",
      output_tokens, max_model_len, prompt.ids.size(), room);
}

void check_size(const GenerationRequest& request, const Field& n) {
  if (request.n < 1 || request.n > kMaxChoicesPerPrompt) {
    n.reject_type(fmt::format("between 1 and {}", kMaxChoicesPerPrompt));
  }
  const size_t sequences = request.prompts.size() * request.n;
  if (sequences > kMaxSequences) {
    n.reject("times the number of prompts is {}, and the limit is {}", sequences, kMaxSequences);
  }
  const SamplingParams& params = request.params;
  size_t listed = params.logit_bias.size() + params.stop_token_ids.size();
  if (params.allowed_token_ids) listed += params.allowed_token_ids->size();
  for (const auto& word : params.bad_words) listed += word.size();
  size_t ids = listed * sequences;
  for (const Prompt& prompt : request.prompts) ids += prompt.ids.size() * request.n;
  if (ids > kMaxCopiedIds) {
    n.reject("times the token ids of all prompts and their sampling fields is {}, and the limit is {}", ids,
             kMaxCopiedIds);
  }
}

}  // namespace

std::string read_short_string(const Field& field) {
  std::string text = field.get<std::string>().value_or("");
  if (text.size() > kMaxPhraseBytes) {
    field.reject("has {} bytes, and the limit is {}", text.size(), kMaxPhraseBytes);
  }
  return text;
}

GenerationRequest read_generation_request(const Frontend& frontend, const Field& request,
                                          std::vector<Prompt> prompts, const Field& max_tokens,
                                          std::optional<int> usual_max_tokens, WorkLease& lease) {
  GenerationRequest result{.prompts = std::move(prompts), .params = read_sampling(frontend, request, lease)};
  request["n"].read(result.n);
  request["ignore_eos"].read(result.ignore_eos);
  result.stop = read_phrases(request["stop"], kMaxStopStrings);
  if (!result.stop.empty()) frontend.tokenizer_for("stop");
  request["include_stop_str_in_output"].read(result.include_stop_str_in_output);
  request["skip_special_tokens"].read(result.decode.skip_special_tokens);
  request["spaces_between_special_tokens"].read(result.decode.spaces_between_special_tokens);
  result.cache_salt = read_short_string(request["cache_salt"]);
  request["priority"].read(result.priority);
  // In a transcription, response_format means something else.
  if (frontend.task() != Task::kTranscribe) result.format = read_output_format(request);

  // Only a length that the request names has to fit: a default gives way to the prompt.
  const std::optional<int> asked = max_tokens.get<int>();
  if (asked && *asked < 0) max_tokens.reject_type("at least 0");
  const int max_model_len = frontend.engine().limits().max_model_len;
  truncate(result.prompts, request["truncate_prompt_tokens"], max_model_len - asked.value_or(1));
  for (const Prompt& prompt : result.prompts)
    check_fits(prompt, max_model_len, max_tokens, asked.value_or(1));

  const GenerationDefaults& defaults = frontend.defaults();
  const int unasked = usual_max_tokens.value_or(defaults.max_tokens.value_or(max_model_len));
  result.params.max_tokens =
      std::min(asked.value_or(unasked), defaults.max_tokens_cap.value_or(max_model_len));
  result.open_ended = !asked && result.params.max_tokens >= max_model_len;

  check_size(result, request["n"]);
  return result;
}

}  // namespace tenon
