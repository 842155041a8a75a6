// Input: a template, a zero byte, and its variables as JSON.
#include <nlohmann/json.hpp>

#include "fuzz.h"
#include "text/template/chat_template.h"

void tenon::fuzz::run(std::string_view input) {
  static const ScratchFolder empty;
  const std::string source(take_part(input));
  try {
    const Json variables = parse_json(input.empty() ? "{}" : input, "the variables");
    const std::optional<ChatTemplate> chat_template = ChatTemplate::load(empty.path(), source);
    if (chat_template && variables.is_object())
      chat_template->render(variables, variables.contains("continue"));
  } catch (const Error&) {
    return;
  }
}
