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

// The events of a part, in turn. JSON wants those of each kind together, so a copy reads them once for each
// member: a whole reply is decoded again, and never held as text.
class MessageWriter::Events {
 public:
  // A chunk's, which move its choice's decoder and parser on.
  Events(const ChoicePart& part, ReplyParser& parser) {
    std::string text;
    for (size_t i = part.begin; i < part.end; ++i) text += text_of(part, part.decoder, i);
    ready_ = parser.push(text, part.last());
  }

  // A whole choice's.
  Events(const ChoicePart& part, const ReplyRules& rules)
      : source_({&part, part.decoder, ReplyParser(rules), part.begin}) {}

  // Null at the end.
  const ReplyEvent* current() {
    while (taken_ == ready_.size() && source_ && source_->token < source_->part->end) {
      auto& [part, decoder, parser, token] = *source_;
      const std::string text = text_of(*part, decoder, token++);
      ready_ = parser.push(text, token == part->end);
      taken_ = 0;
    }
    return taken_ < ready_.size() ? &ready_[taken_] : nullptr;
  }

  void advance() { ++taken_; }

 private:
  struct Source {
    const ChoicePart* part;
    ChoiceDecoder decoder;
    ReplyParser parser;
    size_t token;
  };

  static std::string text_of(const ChoicePart& part, ChoiceDecoder& decoder, size_t token) {
    return decoder.push(part.output.tokens[token], part.output.place_of(token)).text;
  }

  std::optional<Source> source_;
  ReplyEvents ready_;
  size_t taken_ = 0;
};

MessageWriter::MessageWriter(ReplyRules rules, const FrontendOptions& served, int choices, bool stream)
    : rules_(std::move(rules)),
      stream_(stream),
      short_ids_(!served.tool_call_parser.empty() && tool_syntax(served.tool_call_parser).short_ids),
      id_seed_(random_seed()),
      parsers_(stream ? choices : 0, ReplyParser(rules_)),
      calls_(choices) {}

size_t MessageWriter::held_bytes() const {
  constexpr size_t kParserBytes = sizeof(ReplyParser) + 4 * kMaxToolNameBytes;
  // A string may have twice the room that it uses, and write() has two copies of what is released.
  const size_t text_bytes = rules_.calls != nullptr ? 2 * kMaxHeldBytes : 0;
  size_t bytes = (kParserBytes + text_bytes) * (stream_ ? parsers_.size() + 2 : 4);
  for (const std::string& name : rules_.tools) bytes += 2 * (sizeof(std::string) + name.size());
  return bytes + calls_.size() * sizeof(size_t);
}

Writing MessageWriter::write(JsonWriter& json, const ChoicePart& part, std::string_view echoed) {
  const int choice = part.output.index;
  Events events = stream_ ? Events(part, parsers_[choice]) : Events(part, rules_);
  if (stream_ && events.current() == nullptr && echoed.empty()) {
    json.member("content", "");
    co_return;
  }
  Events copy = events;
  if (rules_.reasoning != nullptr) {
    co_yield write_text_member(json, "reasoning", Kind::kReasoning, copy);
    co_yield write_text_member(json, "reasoning_content", Kind::kReasoning, events);
  }
  co_yield write_text_member(json, "content", Kind::kContent, copy, echoed);
  if (rules_.calls != nullptr) co_yield write_calls(json, events, calls_[choice]);
}

// With no text, it is null in a message and left out of a delta.
Writing MessageWriter::write_text_member(JsonWriter& json, std::string_view name, Kind kind, Events& events,
                                         std::string_view prefix) const {
  bool begun = !prefix.empty();
  if (begun) co_yield write_text(json.key(name).begin_string(), prefix);
  for (; const ReplyEvent* event = events.current(); events.advance()) {
    // All the reasoning comes first.
    if (kind == Kind::kReasoning && event->kind != kind) break;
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

Writing MessageWriter::write_calls(JsonWriter& json, Events& events, size_t& count) {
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
  return calls_[choice] > 0 && rules_.calls != &kNamedCall ? "tool_calls" : "stop";
}

}  // namespace tenon
