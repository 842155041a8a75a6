#include "text/template/conversation.h"

#include <nlohmann/json.hpp>

#include "text/template/operators.h"
#include "text/template/template_error.h"
#include "text/template/text.h"
#include "text/template/unicode.h"

namespace tenon::jinja {
namespace {

// The mark that transformers uses. Its final space shows whether the template trims the message.
constexpr std::string_view kMark = "CONTINUE_FINAL_MESSAGE_TAG ";

Value from_json(Heap& heap, const Json& json) {
  const Heap::Level level(heap);
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    if (text.size() > UINT32_MAX) fail("a string of {} bytes is too long", text.size());
    return Value::string(text);
  }
  if (json.is_array()) {
    Values items(heap.scratch());
    for (const Json& item : json) items.push_back(from_json(heap, item));
    return heap.array(items);
  }
  if (json.is_object()) {
    Entries entries(heap.scratch());
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      entries.push_back({Value::string(key), from_json(heap, value)});
    }
    return heap.dict(entries);
  }
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::floating(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    return Value::huge_integer(json.get<uint64_t>());
  }
  return json.is_number() ? Value::integer(json.get<int64_t>()) : Value::none();
}

// Undefined if the key is absent.
Value field(Heap& heap, std::span<const Entry> entries, std::string_view name) {
  const Value* found = find_key(heap, entries, Value::string(name));
  return found ? *found : Value();
}

Value with_field(Heap& heap, Value dict, std::string_view name, Value value) {
  Entries entries(dict.entries().begin(), dict.entries().end(), heap.scratch());
  set_key(heap, entries, Value::string(name), value);
  return heap.dict(entries);
}

Value with_item(Heap& heap, Items list, size_t index, Value value) {
  Values items(list.begin(), list.end(), heap.scratch());
  items[index] = value;
  return heap.array(items);
}

// Templates cope with a missing key better than with a null, and they know reasoning by different names.
Value normalize_message(Heap& heap, Value message) {
  if (!message.is(Kind::kDict)) throw RequestError("messages", "each message must be an object");
  Entries entries(heap.scratch());
  for (const Entry& entry : message.entries()) {
    if (!entry.value.is(Kind::kNone)) entries.push_back(entry);
  }
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value reasoning = field(heap, entries, name);
    if (reasoning.is(Kind::kUndefined)) continue;
    const Value thinking = field(heap, entries, "thinking");
    std::erase_if(entries, [](const Entry& entry) { return entry.key.text() == "thinking"; });
    entries.insert(entries.begin(),
                   {Value::string("thinking"), thinking.is(Kind::kUndefined) ? reasoning : thinking});
    set_key(heap, entries, Value::string("reasoning_content"), reasoning);
    break;
  }
  return heap.dict(entries);
}

[[noreturn]] void cannot_continue(std::string_view reason) {
  throw RequestError("continue_final_message", "continue_final_message is set, but {}", reason);
}

}  // namespace

Entries prepare_variables(Heap& heap, const Json& variables) {
  TENON_ASSERT(variables.is_object());
  const std::span<const Entry> given = from_json(heap, variables).entries();
  Entries entries(given.begin(), given.end(), heap.scratch());
  const Entry defaults[] = {{Value::string("tools"), Value::none()},
                            {Value::string("documents"), Value::none()},
                            {Value::string("add_generation_prompt"), Value::boolean(false)}};
  for (const Entry& entry : defaults) {
    if (!find_key(heap, entries, entry.key)) entries.push_back(entry);
  }
  if (const Value messages = field(heap, entries, "messages"); messages.is(Kind::kList)) {
    Values normalized(heap.scratch());
    for (const Value message : messages.items()) normalized.push_back(normalize_message(heap, message));
    set_key(heap, entries, Value::string("messages"), heap.array(normalized));
  }
  return entries;
}

Continuation::Continuation(Heap& heap, Entries& variables) : heap_(heap) {
  if (field(heap, variables, "add_generation_prompt").truthy()) {
    cannot_continue("so is add_generation_prompt, which starts a new message: set that to false");
  }
  const Value messages = field(heap, variables, "messages");
  if (!messages.is(Kind::kList) || messages.empty()) cannot_continue("there are no messages");
  const Items all = messages.items();
  const Value content = field(heap, all.back().entries(), "content");
  const Value marked = content.is(Kind::kList) ? mark_last_text_part(content.items()) : mark(content);
  set_key(heap, variables, Value::string("messages"),
          with_item(heap, all, all.size() - 1, with_field(heap, all.back(), "content", marked)));
}

Value Continuation::mark(Value text) {
  if (!text.is_string()) cannot_continue("the final message has no text");
  final_text_ = text.text();
  return Value::string(heap_.concatenate(final_text_, kMark));
}

Value Continuation::mark_last_text_part(Items parts) {
  for (size_t i = parts.size(); i-- > 0;) {
    const Value text = parts[i].is(Kind::kDict) ? field(heap_, parts[i].entries(), "text") : Value();
    if (text.is(Kind::kUndefined)) continue;
    return with_item(heap_, parts, i, with_field(heap_, parts[i], "text", mark(text)));
  }
  cannot_continue("the final message has no text");
}

void Continuation::cut(std::string& prompt) const {
  const size_t at = prompt.rfind(strip_right(kMark));
  if (at == kNotFound || find_first(heap_, prompt, strip_left(strip_right(final_text_))) == kNotFound) {
    cannot_continue("the chat template changes or drops the final message");
  }
  const std::string_view text = prompt;
  prompt.resize(text.substr(at).starts_with(kMark) ? at : strip_right(text.substr(0, at)).size());
}

}  // namespace tenon::jinja
