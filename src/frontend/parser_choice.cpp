#include "frontend/parser_choice.h"

#include "base/error.h"
#include "base/log.h"
#include "text/tools/syntax.h"

namespace tenon {
namespace {

bool names_one(std::string_view name) { return !name.empty() && name != kNoParser; }

bool calls_in_harmony(const FrontendOptions& options) {
  return names_one(options.tool_call_parser) &&
         tool_syntax(options.tool_call_parser).form == ToolSyntax::Form::kHarmony;
}

bool reasons_in_harmony(const FrontendOptions& options) {
  return names_one(options.reasoning_parser) && reasoning_syntax(options.reasoning_parser).is_harmony;
}

// Harmony frames a whole reply, so it goes with no other format.
bool clash(const FrontendOptions& options) {
  return names_one(options.tool_call_parser) && names_one(options.reasoning_parser) &&
         calls_in_harmony(options) != reasons_in_harmony(options);
}

}  // namespace

void check_parser_options(const FrontendOptions& options) {
  // Finding out looks both names up.
  if (calls_in_harmony(options) == reasons_in_harmony(options) || !clash(options)) return;
  throw UsageError(
      "--tool-call-parser {} cannot be used with --reasoning-parser {}: gpt-oss needs openai and "
      "openai_gptoss",
      options.tool_call_parser, options.reasoning_parser);
}

void choose_parsers(FrontendOptions& options, const Tokenizer& tokenizer,
                    const std::optional<ChatTemplate>& chat_template) {
  // gpt-oss writes Harmony whatever template it is given.
  const auto mentions = [&](std::string_view text) {
    const bool is_harmony = text == harmony::kChannel || text == harmony::kMessage;
    return (is_harmony && tokenizer.token_id(text)) || (chat_template && chat_template->mentions(text));
  };
  const auto choose = [&](std::string& name, std::string_view found, std::string_view flag) {
    if (!name.empty() || found.empty()) return false;
    name = found;
    if (clash(options)) name.clear();
    if (!name.empty())
      log::info("The chat template calls for {0} {1}; {0} {2} turns it off", flag, name, kNoParser);
    return !name.empty();
  };
  choose(options.tool_call_parser, tool_parser_for(mentions), "--tool-call-parser");
  options.reasoning_parser_is_guessed =
      choose(options.reasoning_parser, reasoning_parser_for(mentions), "--reasoning-parser");
  for (std::string* name : {&options.tool_call_parser, &options.reasoning_parser}) {
    if (*name == kNoParser) name->clear();
  }
}

std::optional<TokenId> end_of_call(const FrontendOptions& options, const Tokenizer& tokenizer) {
  return calls_in_harmony(options) ? tokenizer.token_id(harmony::kCall) : std::nullopt;
}

}  // namespace tenon
