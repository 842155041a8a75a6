#include "frontend/prompt/control_tokens.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace tenon {

ControlTokens::ControlTokens(const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat_template,
                             const std::vector<std::string>& placeholders)
    : tokenizer_(&tokenizer) {
  std::vector<std::string> spellings;
  for (const auto& [id, spelling, has_other_spellings] : tokenizer.added_tokens()) {
    // Some vocabularies have runs of spaces, or plain words, among their added tokens.
    const bool is_marker = spelling.starts_with('<') || spelling.starts_with('[');
    const bool is_control =
        tokenizer.is_special(id) || (is_marker && chat_template && chat_template->mentions(spelling));
    if (!is_control || std::ranges::count(placeholders, spelling) > 0) continue;
    spellings.emplace_back(spelling);
    if (has_other_spellings || tokenization::first_character(spelling).size == spelling.size())
      elusive_.push_back(id);
  }
  shield_ = Shield(std::move(spellings));
  std::ranges::sort(elusive_);
}

std::string ControlTokens::keep_as_text(std::string_view text) const {
  std::string covered = shield_.cover(text);
  if (elusive_.empty()) return covered;
  for (const TokenId id : tokenizer_->added_tokens_in(covered)) {
    if (!std::ranges::binary_search(elusive_, id)) continue;
    throw RequestError("messages",
                       "a message holds text that the tokenizer can only read as the control token {}",
                       tokenizer_->token_name(id));
  }
  return covered;
}

}  // namespace tenon
