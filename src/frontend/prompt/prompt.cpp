#include "frontend/prompt/prompt.h"

#include <algorithm>

#include "frontend/limits.h"
#include "frontend/prompt/media_parts.h"
#include "frontend/prompt/media_prompt.h"
#include "frontend/tool_choice.h"

namespace tenon {

std::vector<TokenId> tokenize(const Tokenizer& tokenizer, std::string_view text, bool add_special_tokens,
                              WorkLease& lease, std::string_view field) {
  lease.borrow(tokenizer.working_bytes_per_byte() * text.size(), field);
  // The text of messages is what render_conversation made of them.
  std::vector<TokenId> ids = tokenizer.encode(text, add_special_tokens, field == "messages");
  lease.add(ids.capacity() * sizeof(TokenId), field);
  return ids;
}

std::vector<TokenId> tokenize_briefly(const Tokenizer& tokenizer, std::string_view text, bool is_shielded,
                                      WorkLease& lease, std::string_view field) {
  lease.borrow(tokenizer.working_bytes_per_byte() * text.size(), field);
  return tokenizer.encode(text, /*add_special_tokens=*/false, is_shielded);
}

void find_added_tokens(const Tokenizer& tokenizer, Prompt& prompt, WorkLease& lease) {
  if (!prompt.text) return;
  const std::vector<TokenId> bare = tokenize(tokenizer, *prompt.text, false, lease, "prompt");
  const auto found = std::ranges::search(prompt.ids, bare);
  if (found.size() != bare.size()) return;
  prompt.added_before = found.begin() - prompt.ids.begin();
  prompt.added_after = prompt.ids.end() - found.end();
}

std::vector<Prompt> read_prompts(const Frontend& frontend, const Field& request, WorkLease& lease) {
  const bool add_special_tokens = request["add_special_tokens"].get<bool>().value_or(true);
  refuse_chat_fields(request);
  // It has no media to apply to, but a wrong value is still refused.
  processor_for(frontend, request);
  const auto read_one = [&](const Field& one) -> Prompt {
    if (one.is_array()) return prompt_from_ids(frontend, one.as<std::vector<TokenId>>(), {}, lease, "prompt");
    if (!one.is_string()) one.reject_type("a string or an array of token ids");
    return prompt_from_text(frontend, one.as<std::string>(), add_special_tokens, {}, lease, "prompt");
  };

  const Field prompt = request["prompt"];
  const bool several = prompt.is_array() && prompt.size() > 0 && !prompt.item(0).is_number();
  const size_t count = several ? prompt.size() : 1;
  if (count > kMaxSequences) prompt.reject("holds {} prompts, and the limit is {}", count, kMaxSequences);
  std::vector<Prompt> prompts;
  prompts.reserve(count);
  for (size_t i = 0; i < count; ++i) prompts.push_back(read_one(several ? prompt.item(i) : prompt));
  return prompts;
}

}  // namespace tenon
