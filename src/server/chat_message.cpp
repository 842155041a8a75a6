#include "server/chat_message.h"

#include <algorithm>
#include <random>

#include "base/random.h"

namespace tenon {
namespace {

using Kind = ReplyEvent::Kind;

uint64_t random_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

MessageWriter::MessageWriter(ReplyRules rules, const FrontendOptions& served, int choices, bool stream)
    : rules_(std::move(rules)),
      stream_(stream),
      short_ids_(!served.tool_call_parser.empty() && tool_syntax(served.tool_call_parser).short_ids),
      id_seed_(random_seed()),
      parsers_(stream ? choices : 0, ReplyParser(rules_)),
      calls_(choices) {}

size_t MessageWriter::held_bytes() const {
  // write() has two copies of what is released.
  return bytes_of_parsers(rules_, stream_ ? parsers_.size() + 2 : 4) + calls_.size() * sizeof(size_t);
}

Writing MessageWriter::write(JsonWriter& json, const ChoicePart& part, std::string_view echoed) {
  const int choice = part.output.index;
  PartEvents events = stream_ ? PartEvents(part, parsers_[choice]) : PartEvents(part, rules_);
  if (stream_ && events.current() == nullptr && echoed.empty()) {
    json.member("content", "");
    co_return;
  }
  // JSON wants the events of each kind together, so they are read once for each member.
  if (rules_.reasoning != nullptr) {
    co_yield write_text_member(json, "reasoning", Kind::kReasoning, events);
    co_yield write_text_member(json, "reasoning_content", Kind::kReasoning, events);
  }
  co_yield write_text_member(json, "content", Kind::kContent, events, echoed);
  if (rules_.calls != nullptr) co_yield write_calls(json, events, calls_[choice]);
}

// With no text, it is null in a message and left out of a delta.
Writing MessageWriter::write_text_member(JsonWriter& json, std::string_view name, Kind kind,
                                         PartEvents events, std::string_view prefix) const {
  bool begun = !prefix.empty();
  if (begun) co_yield write_text(json.key(name).begin_string(), prefix);
  for (; const ReplyEvent* event = events.current(); events.advance()) {
    if (kind == Kind::kReasoning && event->kind != kind && !rules_.is_harmony()) break;
    if (event->kind != kind) continue;
    if (!std::exchange(begun, true)) json.key(name).begin_string();
    co_yield write_text(json, event->text);
  }
  if (begun) {
    json.end_string();
  } else if (!stream_) {
    json.member(name, nullptr);
  }
}

Writing MessageWriter::write_calls(JsonWriter& json, PartEvents& events, size_t& count) {
  bool begun = false;
  for (; const ReplyEvent* event = events.current(); events.advance()) {
    const bool is_new = event->kind == Kind::kCall;
    if (!is_new && event->kind != Kind::kArguments) continue;
    // A chunk may begin with more arguments of an earlier chunk's call.
    if (is_new || !begun) {
      begun ? json.end_string().end_object().end_object() : json.key("tool_calls").begin_array();
      begun = true;
      count += is_new ? 1 : 0;
      json.begin_object();
      if (stream_) json.member("index", count - 1);
      if (is_new) json.member("id", next_call_id()).member("type", "function");
      json.key("function").begin_object();
      if (is_new) json.member("name", event->text);
      co_yield json.key("arguments").begin_string();
    }
    if (!is_new) co_yield write_text(json, event->text);
  }
  if (begun) json.end_string().end_object().end_object().end_array();
}

std::string MessageWriter::next_call_id() {
  uint64_t bits = random_at(id_seed_, ids_made_++);
  if (!short_ids_) return fmt::format("chatcmpl-tool-{:016x}", bits);
  constexpr std::string_view kAlphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string id;
  for (; id.size() < 9; bits /= kAlphabet.size()) id += kAlphabet[bits % kAlphabet.size()];
  return id;
}

std::string_view MessageWriter::reason_for_stop(int choice) const {
  return calls_[choice] > 0 && !rules_.is_named ? "tool_calls" : "stop";
}

}  // namespace tenon
