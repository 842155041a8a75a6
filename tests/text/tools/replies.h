#pragma once

#include <gmock/gmock.h>
#include "base/error.h"
#include "base/random.h"
#include "text/tools/reply_parser.h"

namespace tenon {
using Kind = ReplyEvent::Kind;

// `calls` is a parser's name, "required", "named" or nothing.
inline ReplyRules rules_for(std::string_view calls, std::string_view reasoning = "",
                            Thinking thinking = Thinking::kUndecided) {
  ReplyRules rules{.thinking = thinking, .tools = {"f", "g"}};
  if (!reasoning.empty()) rules.reasoning = &reasoning_syntax(reasoning);
  if (calls.empty()) return rules;
  rules.calls = calls == "required" ? &kRequiredCalls : calls == "named" ? &kNamedCall : &tool_syntax(calls);
  return rules;
}

// Reasoning is R«…», content C«…», a call's name F«…» and its arguments A«…».
inline std::string spelled(const ReplyEvents& events) {
  std::string text;
  for (const auto& [kind, part] : events) text += fmt::format("{}«{}»", "RCFA"[static_cast<int>(kind)], part);
  return text;
}

inline std::string whole(const ReplyRules& rules, std::string_view text) {
  return spelled(ReplyParser(rules).push(text, true));
}

inline std::string in_pieces(const ReplyRules& rules, std::string_view text, uint64_t seed) {
  ReplyParser parser(rules);
  ReplyEvents joined;
  for (uint64_t i = 0; !text.empty(); ++i) {
    const std::string_view piece = text.substr(0, seed == 0 ? 1 : random_at(seed, i) % 12);
    text.remove_prefix(piece.size());
    for (const auto& [kind, part] : parser.push(piece, text.empty())) append(joined, kind, part);
  }
  return spelled(joined);
}

inline void expect_however_cut(const ReplyRules& rules, std::string_view text, std::string_view expected) {
  EXPECT_EQ(whole(rules, text), expected) << text;
  for (uint64_t seed = 0; seed < 8; ++seed) EXPECT_EQ(in_pieces(rules, text, seed), expected) << text;
}

struct Case {
  std::string_view parser;
  std::string_view text;
  std::string_view events;
};

}  // namespace tenon
