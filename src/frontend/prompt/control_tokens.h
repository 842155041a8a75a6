#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/template/chat_template.h"
#include "text/tokenizer/shield.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

// The tokens that give a conversation its structure: the special ones, and other added tokens that the chat
// template writes, such as DeepSeek's for its roles.
class ControlTokens {
 public:
  // None.
  ControlTokens() = default;
  // Media placeholders are left out, as they have a rule of their own. `tokenizer` must outlive it.
  ControlTokens(const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat_template,
                const std::vector<std::string>& placeholders);

  // The text in a form that yields none of them. Throws RequestError if it has no such form.
  std::string keep_as_text(std::string_view text) const;

 private:
  const Tokenizer* tokenizer_ = nullptr;
  Shield shield_;
  std::vector<TokenId> elusive_;  // those that a mark inside their usual spelling may not stop
};

}  // namespace tenon
