#include "text/tools/reply_parser.h"

#include <gmock/gmock.h>

#include <array>

#include "base/error.h"
#include "base/random.h"
#include "replies.h"

namespace tenon {
namespace {

constexpr auto kCalls = std::to_array<Case>({
    {"hermes", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>",
     R"(F«f»A«{"a": 1}»)"},
    {"hermes", R"(<tool_call>{"name":"f"}</tool_call>)", "F«f»A«{}»"},
    {"hermes", R"(<tool_call>{"name":"new","arguments":{}})", "F«new»A«{}»"},
    {"hermes", R"(<tool_call>{"arguments":{"é":[{}]},"id":7,"name":"a\/b"}</tool_call>)",
     R"(F«a/b»A«{"é":[{}]}»)"},
    {"hermes", R"(<tool_call>{"name":"f","arguments":{"a":"\"}</tool_call>\\"},"id":"x"}</tool_call>)",
     R"(F«f»A«{"a":"\"}</tool_call>\\"}»)"},
    {"hermes", R"( <tool_call>{"name":"f"}</tool_call> <tool_call>{"name":"g"} </tool_call> )",
     "F«f»A«{}»F«g»A«{}»"},
    {"hermes", R"(A <<tool_call>{"name":"f"}</tool_call> B <tool_call>{"name":"g"}</tool_call> C)",
     "C«A <»F«f»A«{}»C« B »F«g»A«{}»C« C»"},
    {"hermes", R"(<tool_call>{"name":"f","arguments":{"a":1</tool_call>)", R"(F«f»A«{"a":1»)"},
    {"hermes", R"(<tool_call>{"name":"f","arguments":{"a":"cut)", R"(F«f»A«{"a":"cut»)"},
    {"hermes", R"(<tool_call>{"name":"f","arguments":{} oops)", "F«f»A«{}»C« oops»"},
    {"hermes", R"(<tool_call>{bad}<tool_call>{"name":"f"})", "C«<tool_call>{bad}»F«f»A«{}»"},
    {"llama3_json", R"({"name": "f", "parameters": {"a": 1}})", R"(F«f»A«{"a": 1}»)"},
    {"llama3_json", R"(<|python_tag|>{"name": "new", "parameters": {}})", "F«new»A«{}»"},
    {"llama3_json", R"(So: {"type":"function","name":"f","arguments":{}}; {"name":"g"} ok)",
     "C«So: »F«f»A«{}»F«g»A«{}»C« ok»"},
    {"mistral", R"([TOOL_CALLS] [{"name":"f","arguments":{"a":[1]},"id":"abcdefghi"}, {"name":"g"}])",
     R"(F«f»A«{"a":[1]}»F«g»A«{}»)"},
    {"mistral",
     R"(See [1].[TOOL_CALLS]f[ARGS]{"a":"]"}[TOOL_CALLS]g[ARGS][TOOL_CALLS]g{}[TOOL_CALLS]f[ARGS])",
     R"(C«See [1].»F«f»A«{"a":"]"}»F«g»A«{}»F«g»A«{}»F«f»A«{}»)"},
    {"mistral", "[TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS] {} done", "F«f»A«{}»C« done»"},
    {"mistral", R"([TOOL_CALLS][{"name":"f"}, {"na)", R"(F«f»A«{}»C« {"na»)"},
    {"required", R"([ {"name": "f", "parameters": {"a": 1}}, {"name": "g", "parameters": {}} ])",
     R"(F«f»A«{"a": 1}»F«g»A«{}»)"},
    {"named", R"( {"name": "g"})", R"(F«f»A«{"name": "g"}»)"},
});

TEST(ReplyParser, FindsCallsHoweverTheTextIsCut) {
  for (const auto& [parser, text, events] : kCalls) expect_however_cut(rules_for(parser), text, events);
}

TEST(ReplyParser, WhatIsNoCallIsContentToTheByte) {
  for (const auto& [parser, text, unused] : std::to_array<Case>({
           {"hermes", " \n"},
           {"hermes", "a < b <tool_ca"},
           {"hermes", R"({"name":"f","arguments":{}})"},
           {"hermes", R"(<tool_call>{"name":"f","argum)"},
           {"hermes", R"(<tool_call>{"name":5,"arguments":{}}</tool_call>)"},
           {"hermes", R"(<tool_call>{"arguments":{"a":1}}</tool_call>)"},
           {"hermes", "<tool_call>{'name': 'f'}</tool_call>"},
           {"llama3_json", R"({"name": "Ada", "parameters": {}})"},
           {"llama3_json", R"({"name": "f", "description": "a tool"})"},
           {"llama3_json", "<|python_tag|>print({1})"},
           {"mistral", "[TOOL_CALLS]I cannot"},
           {"mistral", "[TOOL_CALLS]f[AR"},
           {"mistral", "[TOOL_CALLS][]"},
       })) {
    expect_however_cut(rules_for(parser), text, fmt::format("C«{}»", text));
  }
}

TEST(ReplyParser, ArgumentsAndContentAreNotHeldBack) {
  const ReplyRules rules = rules_for("hermes");
  ReplyParser parser(rules);
  EXPECT_EQ(spelled(parser.push("Hi <tool", false)), "C«Hi »");
  EXPECT_EQ(spelled(parser.push(R"(_call>{"name":"f","arguments":{"a)", false)), R"(F«f»A«{"a»)");
  const std::string long_text(4 * kMaxHeldBytes, 'x');
  EXPECT_EQ(spelled(parser.push(long_text, false)), "A«" + long_text + "»");
}

TEST(ReplyParser, HoldsBackOnlySoMuch) {
  const ReplyRules rules = rules_for("hermes");
  for (const std::string start : {"", "<tool_call>", R"(<tool_call>{"arguments":")", R"(<tool_call>{")"}) {
    const std::string text = start + std::string(kMaxHeldBytes + 1, ' ');
    EXPECT_EQ(spelled(ReplyParser(rules).push(text, false)), "C«" + text + "»");
  }
}

TEST(ReplyParser, KeepsOnlyTheFirstCallIfAsked) {
  ReplyRules rules = rules_for("mistral");
  rules.parallel_calls = false;
  expect_however_cut(rules, "[TOOL_CALLS]f{}[TOOL_CALLS]g{ }end", "F«f»A«{}»C«end»");
}

TEST(ReplyParser, SeparatesReasoning) {
  const ReplyRules undecided = rules_for("", "qwen3");
  expect_however_cut(undecided, "\n<think>a<</b</think>c</think>", "R«a<</b»C«c</think>»");
  expect_however_cut(undecided, " <thing> <think>", "C« <thing> <think>»");
  expect_however_cut(undecided, "<think>cut</thi", "R«cut</thi»");
  expect_however_cut(undecided, "<thi", "C«<thi»");

  ReplyRules open = rules_for("hermes", "deepseek_r1", Thinking::kOpen);
  expect_however_cut(open, "</think>b", "C«b»");
  expect_however_cut(open, "<think>a</think>b", "R«a»C«b»");
  expect_however_cut(open, R"(a<tool_call>{"name":"g"}</tool_call></think><tool_call>{"name":"f"})",
                     "R«a»F«g»A«{}»F«f»A«{}»");
  expect_however_cut(open, R"(<tool_call>{"name":"g","arguments":{"a":"</think>"}}</tool_call>b</thi)",
                     R"(F«g»A«{"a":"</think>"}»C«b</thi»)");
  open.include_reasoning = false;
  expect_however_cut(open, "a</think>b", "C«b»");

  expect_however_cut(rules_for("", "deepseek_r1", Thinking::kClosed), "a</think>", "C«a</think>»");
  expect_however_cut(rules_for("named", "mistral"), "[THINK]a[/THINK]{}", "R«a»F«f»A«{}»");
}

TEST(ReplyParser, OnlyTheEndOfThePromptOpensOrClosesReasoning) {
  const ReasoningSyntax& qwen = reasoning_syntax("qwen3");
  EXPECT_EQ(thinking_after(qwen, "assistant\n<think>\n", ""), Thinking::kOpen);
  EXPECT_EQ(thinking_after(qwen, "<think>\n\n</think>\n\n", ""), Thinking::kClosed);
  EXPECT_EQ(thinking_after(qwen, "<think>?<|im_end|>assistant\n", ""), Thinking::kUndecided);
  EXPECT_EQ(thinking_after(reasoning_syntax("deepseek_r1"), "assistant\n", ""), Thinking::kOpen);
  EXPECT_EQ(thinking_after(qwen, "so", "<think>and so"), Thinking::kOpen);
  EXPECT_EQ(thinking_after(qwen, "so", "<think>a</think>and so"), Thinking::kClosed);
}

TEST(ReplyParser, DamagedRepliesAlsoReadTheSameHoweverCut) {
  uint64_t rolls = 0;
  const auto roll = [&](size_t sides) { return random_at(1, rolls++) % sides; };
  int with_calls = 0;
  for (uint64_t round = 1; round <= 2000; ++round) {
    const Case& sound = kCalls[roll(kCalls.size())];
    std::string text(sound.text);
    const std::string_view other = kCalls[roll(kCalls.size())].text;
    text.replace(roll(text.size()), roll(4), other.substr(roll(other.size()), roll(12)));
    const bool reasons = roll(2) == 0;
    if (reasons) text.insert(0, "<think>a</think>");

    const ReplyRules rules = rules_for(sound.parser, reasons ? "qwen3" : "");
    const std::string events = whole(rules, text);
    ASSERT_EQ(in_pieces(rules, text, round), events) << text;
    if (events.find("F«") != std::string::npos) {
      ++with_calls;
    } else if (!reasons) {
      ASSERT_EQ(events, "C«" + text + "»");
    }
  }
  EXPECT_THAT(with_calls, testing::AllOf(testing::Gt(500), testing::Lt(1800)));
}

TEST(ReplyParser, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT([] { tool_syntax("hermes2"); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr("hermes, llama3_json")));
  EXPECT_THAT([] { reasoning_syntax("r1"); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr("deepseek_r1")));
}

}  // namespace
}  // namespace tenon
