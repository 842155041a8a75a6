#include "frontend/reasoning.h"

#include <algorithm>

#include "frontend/prompt/conversation.h"

namespace tenon {

std::optional<Thinking> thinking_after_prompt(const Frontend& frontend, const Field& request,
                                              const GenerationRequest& generation) {
  if (frontend.options().reasoning_parser.empty()) return std::nullopt;
  const ReasoningSyntax& syntax = reasoning_syntax(frontend.options().reasoning_parser);

  // Enough for a marker and the white space after it, though each byte be a token.
  constexpr size_t kEndTokens = 32;
  const std::span<const TokenId> ids = generation.prompts.front().ids;
  const Tokenizer& tokenizer = frontend.tokenizer_for("messages");
  const std::string prompt_end =
      tokenizer.decode(ids.last(std::min(ids.size(), kEndTokens)), {.skip_special_tokens = false});
  const bool continues = request["continue_final_message"].get<bool>().value_or(false);
  const Thinking thinking =
      thinking_after(syntax, prompt_end, continues ? text_of_last_message(request) : "");
  // A context-free grammar can only wait for the closer. Nothing constrains what comes before that, so none
  // of it may pass for the answer.
  const bool must_wait = generation.format && generation.format->source.is_context_free();
  if (!must_wait || thinking != Thinking::kUndecided) return thinking;
  // A template may know the markers though its model never writes them, and the wait would then never end.
  return frontend.options().reasoning_parser_is_guessed && !syntax.is_harmony ? Thinking::kClosed
                                                                              : Thinking::kOpen;
}

}  // namespace tenon
