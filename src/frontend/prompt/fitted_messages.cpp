#include "frontend/prompt/fitted_messages.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "base/error.h"

namespace tenon {
namespace {

using Messages = std::vector<Message>;

void append_parts(const Message& from, Message& to) {
  to.parts.insert(to.parts.end(), from.parts.begin(), from.parts.end());
}

// Many templates take one system message, so those that now stand side by side are joined.
Messages developers_as_system(const Messages& messages) {
  Messages result;
  bool follows_developer = false;
  for (const Message& message : messages) {
    const bool is_developer = message.role == "developer";
    const bool joins = (is_developer || (follows_developer && message.role == "system")) && !result.empty() &&
                       result.back().role == "system";
    if (joins) {
      append_parts(message, result.back());
    } else {
      result.emplace_back(message).role = is_developer ? "system" : message.role;
    }
    follows_developer = is_developer;
  }
  return result;
}

bool has_developer(const Messages& messages) {
  return std::ranges::count(messages, "developer", &Message::role) > 0;
}

// Unless a flag says otherwise, strings stay strings, as in transformers. Templates print a tool's result as
// it is, and a list without text has no tag to show that it was printed.
Messages first_form(const ChatTemplate& chat_template, Messages messages, bool wants_lists) {
  for (Message& message : messages) {
    message.is_list = (message.is_list || chat_template.insists_on_parts()) && wants_lists &&
                      (message.has_media() || (message.role != "tool" && message.has_text()));
  }
  const bool knows_developer =
      chat_template.mentions("'developer'") || chat_template.mentions("\"developer\"");
  return has_developer(messages) && !knows_developer ? developers_as_system(messages) : std::move(messages);
}

// Moves what is not a call into a message of its own.
Message take_text(Message& message) {
  return {.index = message.index,
          .role = message.role,
          .parts = std::exchange(message.parts, {}),
          .is_list = message.is_list};
}

}  // namespace

FittedMessages::FittedMessages(const ChatTemplate& chat_template, const Json& variables, Messages messages,
                               const Placeholders& placeholders, const ToolSyntax* calls)
    : calls_(calls),
      wants_lists_(chat_template.wants_content_parts(static_cast<bool>(Field(variables)["tools"]))),
      messages_(first_form(chat_template, std::move(messages), wants_lists_)),
      trial_(chat_template, variables, messages_, placeholders) {
  using Self = FittedMessages;
  constexpr std::array kChanges{&Self::with_short_ids,
                                &Self::with_system_for_developer,
                                &Self::with_systems_joined,
                                &Self::with_later_systems_as_user,
                                &Self::with_lists,
                                &Self::with_strings_where_lists_are_printed,
                                &Self::with_one_call_at_a_time,
                                &Self::with_calls_as_text,
                                &Self::with_text_before_calls,
                                &Self::with_one_text_in_each_turn,
                                &Self::with_arguments_as_text,
                                &Self::with_all_systems_as_user};
  // A template that raises does not say why. First each change must help by itself. Then they pile up while
  // it raises, since it may have several reasons.
  for (const bool piles_up : {false, true}) {
    for (const auto change : kChanges) {
      if (trial_.faults() == 0) return;
      Messages changed = (this->*change)();
      if (changed.empty()) continue;
      TemplateTrial trial(chat_template, variables, changed, placeholders);
      if (trial.faults() >= trial_.faults() && !(piles_up && trial_.raises)) continue;
      messages_ = std::move(changed);
      trial_ = std::move(trial);
    }
  }
  for (size_t i = 0; i < messages_.size(); ++i) {
    const TemplateTrial::Outcome& outcome = trial_.outcomes[i];
    if (!outcome.drops_text && !outcome.drops_calls) continue;
    throw RequestError("messages",
                       "the chat template in {} would leave out the {} of messages[{}], whose role is "
                       "{:.100}; move that into another message, or give --chat-template",
                       chat_template.origin(variables.contains("tools")),
                       outcome.drops_text ? "content" : "tool_calls", messages_[i].index, messages_[i].role);
  }
}

// Mistral's templates insist on nine letters and digits. A new id depends only on those before it, so the
// prompt's start stays the same as the conversation grows.
Messages FittedMessages::with_short_ids() {
  constexpr size_t kLength = 9;
  if (!trial_.raises) return {};
  std::map<std::string, std::string> new_ids;
  const auto shorten = [&](Json& holder, const char* key) {
    const std::string id = holder.value(key, "");
    if (id.size() == kLength && std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0; }))
      return;
    holder[key] = new_ids.try_emplace(id, fmt::format("id{:07}", new_ids.size())).first->second;
  };
  Messages result = messages_;
  for (Message& message : result) {
    for (Json& call : message.calls) shorten(call, "id");
    if (message.role == "tool") shorten(message.other_fields, "tool_call_id");
  }
  return new_ids.empty() ? Messages() : std::move(result);
}

// A template that names the role may still take it only in some places.
Messages FittedMessages::with_system_for_developer() {
  return has_developer(messages_) ? developers_as_system(messages_) : Messages();
}

Messages FittedMessages::with_systems_joined() {
  Messages result;
  for (const Message& message : messages_) {
    if (message.role == "system" && !result.empty() && result.back().role == "system") {
      append_parts(message, result.back());
    } else {
      result.push_back(message);
    }
  }
  return result.size() < messages_.size() ? std::move(result) : Messages();
}

// Many templates take a system message only at the start.
Messages FittedMessages::with_later_systems_as_user() { return with_systems_as_user(1); }

// Gemma 2's takes none, and Mistral's show it only while the last message is the user's.
Messages FittedMessages::with_all_systems_as_user() { return with_systems_as_user(0); }

// Roles may have to alternate, so it joins a user's message beside it.
Messages FittedMessages::with_systems_as_user(size_t from) const {
  Messages result;
  bool has_changed = false;
  bool follows_changed = false;
  for (size_t i = 0; i < messages_.size(); ++i) {
    Message message = messages_[i];
    const bool changes = i >= from && message.role == "system" && may_lose(i);
    if (changes) message.role = "user";
    if ((changes || follows_changed) && message.role == "user" && !result.empty() &&
        result.back().role == "user") {
      append_parts(message, result.back());
      result.back().is_list |= message.is_list;
    } else {
      result.push_back(std::move(message));
    }
    has_changed |= follows_changed = changes;
  }
  return has_changed ? std::move(result) : Messages();
}

Messages FittedMessages::with_lists() {
  if (!wants_lists_) return {};
  Messages result = messages_;
  for (size_t i = 0; i < result.size(); ++i) result[i].is_list |= may_lose(i);
  return result;
}

// That includes templates that take only the first part, or add the list to a string and raise.
Messages FittedMessages::with_strings_where_lists_are_printed() {
  if (!wants_lists_) return {};
  Messages result = messages_;
  for (size_t i = 0; i < result.size(); ++i) {
    const TemplateTrial::Outcome& outcome = trial_.outcomes[i];
    if (outcome.prints_list || outcome.drops_text || (trial_.raises && !result[i].has_media()))
      result[i].is_list = false;
  }
  return result;
}

// Any model can be made to call a tool, and this is how it then writes its calls. Granite's template has no
// place for them either, and its models put a marker before the list.
Messages FittedMessages::with_calls_as_text() {
  const bool is_marked = calls_ != nullptr && calls_->form == ToolSyntax::Form::kMarkedList;
  Messages result = messages_;
  for (size_t i = 0; i < result.size(); ++i) {
    if (!trial_.outcomes[i].drops_calls) continue;
    Json written = Json::array();
    for (const Json& call : std::exchange(result[i].calls, Json::array())) {
      written.push_back({{"name", call["function"]["name"]},
                         {is_marked ? "arguments" : "parameters", call["function"]["arguments"]}});
    }
    if (!result[i].has_text())
      std::erase_if(result[i].parts, [](const Message::Part& part) { return part.is_text(); });
    result[i].parts.push_back(
        {"text", own_texts_.emplace_back(std::string(is_marked ? calls_->opener : "") + written.dump())});
  }
  return result;
}

// DeepSeek V3's add them to a string.
Messages FittedMessages::with_arguments_as_text() {
  if (!trial_.raises) return {};
  Messages result = messages_;
  bool has_changed = false;
  for (Message& message : result) {
    for (Json& call : message.calls) {
      Json& arguments = call["function"]["arguments"];
      has_changed = true;
      if (!arguments.is_string()) arguments = arguments.dump();
    }
  }
  return has_changed ? std::move(result) : Messages();
}

// Llama's templates raise on a second call, and gpt-oss's drops it. Each call is followed by its result,
// which they take for that of the call before it.
Messages FittedMessages::with_one_call_at_a_time() {
  Messages result;
  for (size_t i = 0; i < messages_.size();) {
    Message message = messages_[i];
    const bool is_split = message.calls.size() > 1 && (trial_.raises || trial_.outcomes[i].drops_calls);
    ++i;
    if (!is_split) {
      result.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, const Message*> results;
    for (; i < messages_.size() && messages_[i].role == "tool"; ++i)
      results.emplace(messages_[i].other_fields.value("tool_call_id", ""), &messages_[i]);
    for (Json& call : std::exchange(message.calls, Json::array())) {
      const std::string id = call.value("id", "");
      const auto answer = results.lower_bound(id);
      result.emplace_back(message).calls.push_back(std::move(call));
      message = {.index = message.index, .role = message.role};
      if (answer != results.end() && answer->first == id) result.push_back(*results.extract(answer).mapped());
    }
    for (const auto& [id, unasked] : results) result.push_back(*unasked);
  }
  return result.size() > messages_.size() ? std::move(result) : Messages();
}

// Llama's show a message's calls or its text.
Messages FittedMessages::with_text_before_calls() {
  Messages result;
  for (size_t i = 0; i < messages_.size(); ++i) {
    Message message = messages_[i];
    if (!message.calls.empty() && message.has_text() && may_lose(i)) result.push_back(take_text(message));
    result.push_back(std::move(message));
  }
  return result.size() > messages_.size() ? std::move(result) : Messages();
}

// Mistral's do the same, and also want the texts of user and assistant to alternate. All that the assistant
// said since the user spoke joins its answer, or if it has not answered yet, comes before its first call.
Messages FittedMessages::with_one_text_in_each_turn() {
  Messages result;
  std::optional<Message> said;
  size_t place = 0;
  const auto end_turn = [&] {
    if (said)
      result.insert(result.begin() + static_cast<ptrdiff_t>(place), *std::exchange(said, std::nullopt));
  };
  for (size_t i = 0; i < messages_.size(); ++i) {
    Message message = messages_[i];
    if (message.role == "user") end_turn();
    if (!message.calls.empty() && trial_.outcomes[i].drops_text) {
      if (said) {
        append_parts(take_text(message), *said);
      } else {
        said = take_text(message);
        place = result.size();
      }
    } else if (said && message.role == "assistant" && message.calls.empty()) {
      append_parts(message, *said);
      message.parts = std::exchange(said, std::nullopt)->parts;
    }
    result.push_back(std::move(message));
  }
  end_turn();
  return result;
}

}  // namespace tenon
