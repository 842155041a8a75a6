#include "frontend/reasoning.h"

#include <algorithm>

#include "frontend/conversation.h"

namespace tenon {

std::optional<Thinking> allow_for_reasoning(const Frontend& frontend, const Field& request,
                                            GenerationRequest& generation) {
  if (frontend.options().reasoning_parser.empty()) return std::nullopt;
  const ReasoningSyntax& syntax = reasoning_syntax(frontend.options().reasoning_parser);

  // Enough for a marker and the white space after it, though each byte be a token.
  constexpr size_t kEndTokens = 32;
  const std::span<const TokenId> ids = generation.prompts.front().ids;
  const Tokenizer& tokenizer = frontend.tokenizer_for("messages");
  const std::string prompt_end =
      tokenizer.decode(ids.last(std::min(ids.size(), kEndTokens)), {.skip_special_tokens = false});
  const Field messages = request["messages"];
  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  const Thinking thinking = thinking_after(
      syntax, prompt_end, continues ? text_of_message(messages.item(messages.size() - 1)) : "");
  if (!generation.format || thinking == Thinking::kClosed) return thinking;

  // Nothing constrains what comes before the closer, so none of it may pass for the answer. If the closer is
  // not one token, the format cannot wait for it, and applies from the start.
  generation.format_begins_after = tokenizer.token_id(syntax.closer);
  return generation.format_begins_after ? Thinking::kOpen : Thinking::kClosed;
}

}  // namespace tenon
