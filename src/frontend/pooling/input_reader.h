#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include "frontend/field.h"
#include "frontend/frontend.h"
#include "frontend/prompt/prompt.h"

namespace tenon {

// Turns a request's texts into prompts that fit the model. Each `input` is the place in the request that an
// error is to name. The functions throw RequestError or PoolIsBusy.
class InputReader {
 public:
  using Ids = std::span<const TokenId>;

  // It takes add_special_tokens, truncate_prompt_tokens and truncation_side from `request`.
  InputReader(const Frontend& frontend, const Field& request, WorkLease& lease);

  // Without special tokens. A shielded text has a Shield's marks.
  std::vector<TokenId> encode(std::string_view text, const Field& input, bool is_shielded = false) const;

  // With the special tokens, which truncation spares.
  Prompt from_text(Ids text, const Field& input) const;
  Prompt from_pair(Ids first, Ids second, const Field& input) const;
  // For what is whole already: a client's ids, or a conversation.
  Prompt fitted(Prompt prompt, const Field& input) const;

  bool truncates() const { return kept_.has_value(); }
  bool adds_special_tokens(bool usually = true) const { return adds_special_tokens_.value_or(usually); }
  // How many tokens truncation leaves for texts, beside `fixed` others.
  size_t room_beside(size_t fixed) const;
  // Shortens the longer first, as the tokenizers package does.
  std::pair<Ids, Ids> cut_pair(Ids first, Ids second, size_t room) const;

 private:
  Ids cut(Ids ids, size_t size) const;
  Prompt joined(Ids first, std::optional<Ids> second, const Field& input) const;
  void check_length(size_t tokens, const Field& input, bool is_pair) const;

  const Frontend& frontend_;
  WorkLease& lease_;
  const size_t longest_;
  const std::optional<bool> adds_special_tokens_;
  std::optional<size_t> kept_;
  bool cuts_start_;
};

}  // namespace tenon
