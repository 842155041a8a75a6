#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon {

// A stretch of a model's reply.
struct ReplyEvent {
  enum class Kind {
    kReasoning,
    kContent,
    kCall,       // the whole name of a function, which begins a call
    kArguments,  // of the last call
  };
  Kind kind;
  std::string text;

  bool operator==(const ReplyEvent&) const = default;
};

using ReplyEvents = std::vector<ReplyEvent>;

// Adds to the last event if that is of the same kind, so that the events do not show where a text was cut.
inline void append(ReplyEvents& events, ReplyEvent::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (events.empty() || events.back().kind != kind || kind == ReplyEvent::Kind::kCall) {
    events.push_back({kind, std::string(text)});
  } else {
    events.back().text += text;
  }
}

// The most text that a parser holds back while it waits to learn what the text is.
constexpr size_t kMaxHeldBytes = 16 << 10;
constexpr size_t kMaxToolNameBytes = 256;
// A longer key is passed on, but its type is not looked up.
constexpr size_t kMaxKeyBytes = 1024;

constexpr bool is_json_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

constexpr bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

constexpr bool is_alphanumeric(char byte) {
  return is_digit(byte) || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Of a function, in a format that does not quote it.
constexpr bool is_in_name(char byte) {
  return is_alphanumeric(byte) || std::string_view("_-.:/").find(byte) != std::string_view::npos ||
         static_cast<unsigned char>(byte) >= 0x80;
}

constexpr std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_json_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_json_space(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace tenon
