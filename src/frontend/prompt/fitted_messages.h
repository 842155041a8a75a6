#pragma once

#include <deque>
#include <string>
#include <vector>

#include "frontend/prompt/template_trial.h"
#include "text/tools/syntax.h"

namespace tenon {

// A conversation in a form of which the chat template drops nothing. One that the template renders whole
// stays as it is.
class FittedMessages {
 public:
  // Throws a RequestError that names the message for which there is no such form.
  // `calls` is how the model writes them, if that is known.
  FittedMessages(const ChatTemplate& chat_template, const Json& variables, std::vector<Message> messages,
                 const Placeholders& placeholders, const ToolSyntax* calls);

  const std::vector<Message>& messages() const { return messages_; }
  bool drops_tools() const { return trial_.drops_tools; }

 private:
  using Messages = std::vector<Message>;

  // Each gives the conversation in another form, or nothing if it does not apply.
  Messages with_short_ids();
  Messages with_system_for_developer();
  Messages with_systems_joined();
  Messages with_later_systems_as_user();
  Messages with_lists();
  Messages with_strings_where_lists_are_printed();
  Messages with_arguments_as_text();
  Messages with_one_call_at_a_time();
  Messages with_text_before_calls();
  Messages with_one_text_in_each_turn();
  Messages with_calls_as_text();
  Messages with_all_systems_as_user();

  bool may_lose(size_t index) const { return trial_.raises || trial_.outcomes[index].drops_text; }
  Messages with_systems_as_user(size_t from) const;

  const ToolSyntax* calls_;
  bool wants_lists_;
  Messages messages_;
  std::deque<std::string> own_texts_;
  TemplateTrial trial_;
};

}  // namespace tenon
