#include "frontend/pooling/input_reader.h"

#include <algorithm>

namespace tenon {

InputReader::InputReader(const Frontend& frontend, const Field& request, WorkLease& lease)
    : frontend_(frontend),
      lease_(lease),
      longest_(frontend.engine().limits().max_model_len),
      adds_special_tokens_(request["add_special_tokens"].get<bool>()),
      cuts_start_(frontend.pooling_for("model").cuts_start) {
  if (const Field field = request["truncate_prompt_tokens"]) {
    const int count = field.as<int>();
    if (count < 1 && count != -1) field.reject_type("at least 1, or -1 for as many as fit");
    kept_ = count == -1 ? longest_ : std::min<size_t>(count, longest_);
  }
  if (const Field side = request["truncation_side"]) {
    cuts_start_ = side.text() == "left";
    if (!cuts_start_ && side.text() != "right")
      side.reject("must be left or right, not \"{:.50}\"", side.text());
  }
}

std::vector<TokenId> InputReader::encode(std::string_view text, const Field& input, bool is_shielded) const {
  const std::string field = input.top_path();
  return tokenize_briefly(frontend_.tokenizer_for(field), text, is_shielded, lease_, field);
}

Prompt InputReader::from_text(Ids text, const Field& input) const {
  const size_t specials = adds_special_tokens() ? frontend_.tokenizer()->special_token_count(false) : 0;
  if (truncates()) text = cut(text, room_beside(specials));
  check_length(text.size() + specials, input, false);
  return joined(text, std::nullopt, input);
}

Prompt InputReader::from_pair(Ids first, Ids second, const Field& input) const {
  const size_t specials = adds_special_tokens() ? frontend_.tokenizer()->special_token_count(true) : 0;
  if (truncates()) std::tie(first, second) = cut_pair(first, second, room_beside(specials));
  check_length(first.size() + second.size() + specials, input, true);
  return joined(first, second, input);
}

Prompt InputReader::joined(Ids first, std::optional<Ids> second, const Field& input) const {
  JoinedIds all{{}, first.size()};
  if (adds_special_tokens()) {
    all = frontend_.tokenizer()->join(first, second);
  } else {
    all.ids.assign(first.begin(), first.end());
    if (second) all.ids.insert(all.ids.end(), second->begin(), second->end());
  }
  lease_.add(all.ids.capacity() * sizeof(TokenId), input.top_path());
  Prompt prompt{.ids = std::move(all.ids)};
  if (all.second_segment < prompt.ids.size()) prompt.second_segment = static_cast<int>(all.second_segment);
  return prompt;
}

Prompt InputReader::fitted(Prompt prompt, const Field& input) const {
  const EngineLimits& limits = frontend_.engine().limits();
  const int vocabulary = std::max(limits.vocab_size, limits.input_vocab_size);
  for (const TokenId id : prompt.ids) {
    if (id >= 0 && id < vocabulary) continue;
    input.reject(
        "has token id {}, and this model's vocabulary runs from 0 to {}. Send text if the ids are another "
        "tokenizer's: LangChain's OpenAIEmbeddings needs check_embedding_ctx_length=False",
        id, vocabulary - 1);
  }
  if (kept_ && prompt.ids.size() > *kept_) {
    if (!prompt.media.empty())
      input.reject("has {} tokens, and cannot be truncated to {}, since it has media", prompt.ids.size(),
                   *kept_);
    const Ids kept = cut(prompt.ids, *kept_);
    prompt.ids = std::vector(kept.begin(), kept.end());
  }
  check_length(prompt.ids.size(), input, false);
  lease_.add(prompt.ids.capacity() * sizeof(TokenId), input.top_path());
  return prompt;
}

size_t InputReader::room_beside(size_t fixed) const {
  const size_t kept = kept_.value_or(longest_);
  if (kept > fixed) return kept - fixed;
  throw RequestError("truncate_prompt_tokens",
                     "truncate_prompt_tokens keeps {} tokens, which leaves none for text beside the {} that "
                     "the model puts around it",
                     kept, fixed);
}

std::pair<InputReader::Ids, InputReader::Ids> InputReader::cut_pair(Ids first, Ids second,
                                                                    size_t room) const {
  const bool first_is_longer = first.size() > second.size();
  const size_t for_shorter = std::min({first.size(), second.size(), room / 2});
  const size_t for_longer = room - for_shorter;
  return {cut(first, first_is_longer ? for_longer : for_shorter),
          cut(second, first_is_longer ? for_shorter : for_longer)};
}

InputReader::Ids InputReader::cut(Ids ids, size_t size) const {
  return ids.size() <= size ? ids : cuts_start_ ? ids.last(size) : ids.first(size);
}

// Clients match on the words "maximum context length".
void InputReader::check_length(size_t tokens, const Field& input, bool is_pair) const {
  if (tokens == 0) input.reject("is empty, and this model needs at least one token");
  if (tokens <= longest_) return;
  input.reject(
      "{} {} tokens, but this model's maximum context length is {} tokens. Shorten it, or set "
      "truncate_prompt_tokens to -1 to keep as much as fits",
      is_pair ? "and its query have" : "has", tokens, longest_);
}

}  // namespace tenon
