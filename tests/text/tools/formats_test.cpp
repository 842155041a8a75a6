#include <array>

#include <nlohmann/json.hpp>
#include "replies.h"

namespace tenon {
namespace {

constexpr std::string_view kSchema = R"({"$defs": {"N": {"type": "integer"}}, "properties": {
    "s": {"type": "string"}, "n": {"$ref": "#/$defs/N"}, "x": {"type": "number"}, "b": {"type": "boolean"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "list": {"type": "array"},
    "map": {"type": "object"}, "pick": {"enum": ["1", "2"]}}})";

ReplyRules typed_rules(std::string_view parser) {
  ReplyRules rules = rules_for(parser, parser == "openai" ? "openai_gptoss" : "");
  rules.parameters["f"] = ParameterTypes::of(parse_json(kSchema, "the schema"));
  return rules;
}

constexpr auto kCases = std::to_array<Case>({
    {"qwen3_coder",
     "Hm.\n<tool_call>\n<function=f>\n<parameter=s>\n\n 5\n\n</parameter>\n</function>\n</tool_call>\n",
     "C«Hm.\n»"
     R"(F«f»A«{"s": "\n 5\n"}»)"},
    {"qwen3_xml",
     "<function=f><parameter=n> 5 </parameter><parameter=pick>1</parameter></function></tool_call>ok",
     R"(F«f»A«{"n": 5, "pick": "1"}»C«ok»)"},
    {"qwen3_coder",
     "<tool_call><function=f><parameter=b>\nTrue\n<parameter=maybe>\nNone\n</function></tool_call>",
     R"(F«f»A«{"b": true, "maybe": null}»)"},
    {"qwen3_coder",
     "<function=f><parameter=n>many</parameter><parameter=map> {'a': (1,), } </parameter></tool_call>",
     R"(F«f»A«{"n": "many", "map": {"a": [1]}}»)"},
    {"qwen3_coder",
     "<function=g><parameter=a>[1]</parameter><parameter=b>[x] 007</parameter><parameter=c>007</parameter>",
     R"(F«g»A«{"a": [1], "b": "[x] 007", "c": "007"}»)"},
    {"qwen3_coder", "<function=f><parameter=s><tool_call></function> cut",
     R"(F«f»A«{"s": "<tool_call></function> cut»)"},
    {"qwen3_coder", "<function=f>\n<parameter=n>\n1\n</parameter>\n<param", R"(F«f»A«{"n": 1}»)"},
    {"qwen3_coder", "<function=f>stray</function></tool_call>", "F«f»A«{}»C«stray»"},
    {"glm45",
     "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>\n1</arg_value>\n</tool_call>\n<tool_call>g\n</"
     "tool_call>",
     R"(F«f»A«{"s": "\n1"}»F«g»A«{}»)"},
    {"glm47", "<tool_call>g</tool_call><tool_call>f<arg_key>x</arg_key><arg_value>-1e3</tool_call>",
     R"(F«g»A«{}»F«f»A«{"x": -1e3}»)"},
    {"gemma4", R"(<|tool_call>call:f{s:<|"|>a"\n<tool_call|><|"|>,map:{k k:[None,<|"|><|"|>]}}<tool_call|>)",
     R"(F«f»A«{"s": "a\"\\n<tool_call|>", "map": {"k k": [null, ""]}}»)"},
    {"gemma4", R"(<|tool_call>call:f{s:12, n:<|"|>12<|"|>, <|"|>a:b<|"|>:"c"}<tool_call|>Done)",
     R"(F«f»A«{"s": "12", "n": 12, "a:b": "c"}»C«Done»)"},
    {"gemma4", "<|tool_call>call:f{n:1<tool_call|>", R"(F«f»A«{"n": 1»)"},
    {"pythonic", R"([f(s='it\'s\x41\d', list=[(1, 2), {'a': None}],), new()])",
     R"(F«f»A«{"s": "it's\u0041\\d", "list": [[1, 2], {"a": null}]}»F«new»A«{}»)"},
    {"pythonic", R"(So [1] [g(a = """x"y""", b="", c=False)] ok)",
     R"(C«So [1] »F«g»A«{"a": "x\"y", "b": "", "c": false}»C« ok»)"},
    {"llama4_pythonic", R"(<|python_start|>[new(a="\U0001F600")]<|python_end|>)",
     R"(F«new»A«{"a": "\ud83d\ude00"}»)"},
    {"granite", R"(<|tool_call|>[{"name": "f", "arguments": {"n": 1}}, {"name": "g"}])",
     R"(F«f»A«{"n": 1}»F«g»A«{}»)"},
    {"granite", R"(<tool_call> [{"arguments": {}, "name": "f"}])", "F«f»A«{}»"},
    {"openai",
     "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b<|end|>"
     "<|start|>assistant<|channel|>analysis<|message|>c<|end|><|start|>assistant<|channel|>final<|message|>d<"
     "|return|>",
     "R«a»C«b»R«c»C«d»"},
    {"openai", R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"s": "<|end|>"}<|call|>)",
     R"(F«f»A«{"s": "<|end|>"}»)"},
    {"openai", " to=functions.f<|channel|>commentary json<|message|>", "F«f»A«{}»"},
    {"openai", "<|channel|>analysis to=functions.g<|channel|>commentary<|message|>{}", "F«g»A«{}»"},
    {"openai", "<|channel|>analysis to=python code<|message|>print(1)<|call|>", "R«print(1)»"},
    {"openai", "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin", "R«a»"},
    {"openai", "<|channel|>analysis<|message|>a<|end|>b", "R«a<|end|>b»"},
});

TEST(Formats, ReadWhatModelsWrite) {
  for (const auto& [parser, text, events] : kCases) expect_however_cut(typed_rules(parser), text, events);
}

TEST(Formats, WhatIsNoCallIsContentToTheByte) {
  for (const auto& [parser, text, unused] : std::to_array<Case>({
           {"qwen3_coder", "<tool_call>\n<function=f"},
           {"qwen3_coder", R"(<tool_call>{"name": "f"}</tool_call></function>)"},
           {"glm47", "The <tool_call> tag opens a call.</tool_call>"},
           {"gemma4", R"(<|tool_call>call:<|"|><tool_call|>)"},
           {"pythonic", "[f(x) for x in y], [h(a=1)], [f, g] and []"},
           {"granite", "<|tool_call|>[]"},
           {"openai", "total <|message|>"},
           {"openai", "<|channel|>final The answer."},
       })) {
    expect_however_cut(typed_rules(parser), text, fmt::format("C«{}»", text));
  }
}

TEST(Formats, StringsAndListsPassThroughAsTheyCome) {
  for (const auto& [parser, text, events] : std::to_array<Case>({
           {"qwen3_coder", "<function=f><parameter=maybe>\nNone of", R"(F«f»A«{"maybe": "None of»)"},
           {"glm47", "<tool_call>f<arg_key>list</arg_key><arg_value>[1, \"a", R"(F«f»A«{"list": [1, "a»)"},
           {"gemma4", R"(<|tool_call>call:f{s:<|"|>ab<|)", R"(F«f»A«{"s": "ab»)"},
           {"pythonic", "[f(s='ab", R"(F«f»A«{"s": "ab»)"},
           {"openai", "<|channel|>commentary to=functions.f<|message|>{\"s", R"(F«f»A«{"s»)"},
       })) {
    const ReplyRules rules = typed_rules(parser);
    EXPECT_EQ(spelled(ReplyParser(rules).push(text, false)), events);
  }
}

// Makes up replies, and writes them as a family's chat template does.
class Author {
 public:
  Author(std::string_view parser, uint64_t seed) : parser_(parser), seed_(seed) {}

  size_t roll(size_t sides) { return random_at(seed_, rolls_++) % sides; }

  Json arguments() {
    Json all = {{"s", text()},
                {"n", roll(99)},
                {"x", -0.25 * static_cast<double>(roll(9))},
                {"b", roll(2) == 0},
                {"maybe", roll(2) == 0 ? Json() : Json("a" + text())},
                {"list", Json::array({value(2), value(2)})},
                {"map", Json::object({{"k", value(2)}})}};
    Json some = Json::object();
    for (const auto& [key, member] : all.items()) {
      if (roll(2) == 0) some[key] = member;
    }
    return some;
  }

  std::string reply(const std::string& reasoning, const std::string& content,
                    const std::vector<Json>& calls) const {
    std::string written;
    const bool is_list = parser_ == "granite" || parser_ == "pythonic" || parser_ == "llama3_json";
    for (const Json& each : calls) written += (written.empty() ? "" : is_list ? ", " : "") + call(each);
    if (parser_ == "openai") {
      return fmt::format(
          "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>commentary<|message|>{}{}",
          reasoning, content, written);
    }
    if (parser_ == "granite") written = "<|tool_call|>[" + written + "]";
    if (parser_ == "pythonic") written = "[" + written + "]";
    return fmt::format("<think>{}</think>{}{}", reasoning, content, written);
  }

 private:
  std::string text() {
    constexpr auto kBits =
        std::to_array<const char*>({"\n", " ", "\"", "'", "\\", "<", "</", "<|", "é😀", "5", "true", "}", "]",
                                    ")", ",", ":", "\x01", "</param", "[ARGS]"});
    std::string made;
    for (size_t left = roll(5); left > 0; --left) made += kBits[roll(kBits.size())];
    return made;
  }

  Json value(int depth) {
    const size_t kind = roll(depth > 0 ? 6 : 4);
    if (kind < 4) return Json::array({nullptr, true, 1.5, text()})[kind];
    Json inner = kind == 4 ? Json::array() : Json::object();
    for (size_t left = roll(3); left > 0; --left) {
      (kind == 4 ? inner.emplace_back() : inner[fmt::format("k{}", left)]) = value(depth - 1);
    }
    return inner;
  }

  std::string literal(const Json& value) const {
    const bool is_gemma = parser_ == "gemma4";
    if (is_gemma && value.is_string()) return fmt::format("<|\"|>{}<|\"|>", value.get<std::string>());
    if (!is_gemma && (value.is_null() || value.is_boolean()))
      return value.is_null() ? "None" : value == true ? "True" : "False";
    if (!value.is_structured()) return value.dump();
    std::string inside;
    for (const auto& [key, member] : value.items()) {
      if (!inside.empty()) inside += ',';
      if (value.is_object()) inside += (is_gemma ? key : Json(key).dump()) + ":";
      inside += literal(member);
    }
    return value.is_object() ? "{" + inside + "}" : "[" + inside + "]";
  }

  std::string call(const Json& arguments) const {
    std::string members;
    for (const auto& [key, member] : arguments.items()) {
      const std::string bare = member.is_string() ? member.get<std::string>() : member.dump();
      if (parser_ == "qwen3_coder") members += fmt::format("<parameter={}>\n{}\n</parameter>\n", key, bare);
      if (parser_ == "glm45")
        members += fmt::format("\n<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>", key, bare);
      if (parser_ == "glm47")
        members += fmt::format("<arg_key>{}</arg_key><arg_value>{}</arg_value>", key, bare);
      if (parser_ == "pythonic")
        members += fmt::format("{}{}={}", members.empty() ? "" : ", ", key, literal(member));
    }
    if (parser_ == "qwen3_coder")
      return "<tool_call>\n<function=f>\n" + members + "</function>\n</tool_call>\n";
    if (parser_.starts_with("glm")) return "<tool_call>f" + members + "</tool_call>";
    if (parser_ == "pythonic") return "f(" + members + ")";
    if (parser_ == "gemma4") return "<|tool_call>call:f" + literal(arguments) + "<tool_call|>";
    if (parser_ == "mistral") return "[TOOL_CALLS]f[ARGS]" + arguments.dump();
    if (parser_ == "openai")
      return "<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>" + arguments.dump();
    const std::string object = Json{{"name", "f"}, {"arguments", arguments}}.dump();
    return parser_ == "hermes" ? "<tool_call>\n" + object + "\n</tool_call>" : object;
  }

  std::string_view parser_;
  uint64_t seed_;
  uint64_t rolls_ = 0;
};

class EachFormat : public testing::TestWithParam<const char*> {
 protected:
  static ReplyRules rules_with_reasoning() {
    ReplyRules rules = typed_rules(GetParam());
    if (rules.reasoning == nullptr) rules.reasoning = &reasoning_syntax("qwen3");
    return rules;
  }
};

TEST_P(EachFormat, GeneratedRepliesCutAtEveryByteJoinToTheWholeMessage) {
  const ReplyRules rules = rules_with_reasoning();
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Author author(GetParam(), seed);
    std::vector<Json> calls(1 + author.roll(2));
    for (Json& arguments : calls) arguments = author.arguments();
    const std::string text = author.reply("a < b", "So [1] <é", calls);
    SCOPED_TRACE(text);

    const ReplyEvents events = ReplyParser(rules).push(text, true);
    ASSERT_EQ(events.size(), 2 + 2 * calls.size()) << spelled(events);
    EXPECT_EQ(spelled({events[0], events[1]}), "R«a < b»C«So [1] <é»");
    for (size_t i = 0; i < calls.size(); ++i) {
      EXPECT_EQ(spelled({events[2 + 2 * i]}), "F«f»");
      EXPECT_EQ(parse_json(events[3 + 2 * i].text, "the arguments"), calls[i]);
    }
    // `parser` has had a byte at a time, and a copy of it gets all the rest.
    ReplyParser parser(rules);
    ReplyEvents sent;
    for (size_t cut = 0; cut < text.size(); ++cut) {
      ReplyEvents joined = sent;
      for (const auto& [kind, part] : ReplyParser(parser).push(text.substr(cut), true))
        append(joined, kind, part);
      ASSERT_TRUE(joined == events) << "cut at " << cut;
      for (const auto& [kind, part] : parser.push(text.substr(cut, 1), false)) append(sent, kind, part);
    }
  }
}

TEST_P(EachFormat, TextSurvivesBeingCutShortOrDamaged) {
  const ReplyRules rules = rules_with_reasoning();
  // No framing has this character, so each one is the model's text, wherever it lands.
  const auto count_in = [&](const std::string& text) { return std::ranges::count(text, '~'); };
  for (uint64_t seed = 1; seed <= 400; ++seed) {
    Author author(GetParam(), seed);
    std::string text = author.reply("~", "~", {author.arguments(), Json::object({{"s", "~~"}})});
    for (size_t left = author.roll(3); left > 0; --left)
      text.replace(author.roll(text.size()), author.roll(12),
                   text.substr(author.roll(text.size()), author.roll(12)));
    if (author.roll(2) == 0) text.resize(1 + author.roll(text.size()));
    const std::string events = whole(rules, text);
    ASSERT_EQ(in_pieces(rules, text, seed), events) << text;
    // Only a call's other members, and a header's other words, are framing.
    if (!rules.calls->needs_types()) continue;
    EXPECT_EQ(count_in(events), count_in(text)) << text << "\n" << events;
  }
}

TEST_P(EachFormat, NothingIsHeldWithoutBound) {
  const ReplyRules rules = rules_with_reasoning();
  const std::string reply =
      Author(GetParam(), 0).reply("", "", {Json::object({{"n", 1}, {"list", {1}}, {"new", {1}}})});
  const std::string filler(kMaxHeldBytes + 64, '7');
  ReplyParser parser(rules);
  for (size_t at = 0; at < reply.size(); at += 3) {
    parser.push(reply.substr(at, 3), false);
    ASSERT_GT(spelled(ReplyParser(parser).push(filler, false)).size(), kMaxHeldBytes / 2)
        << reply.substr(0, at);
  }
}

INSTANTIATE_TEST_SUITE_P(, EachFormat,
                         testing::Values("hermes", "llama3_json", "mistral", "granite", "qwen3_coder",
                                         "glm45", "glm47", "gemma4", "pythonic", "openai"),
                         [](const auto& each) { return each.param; });

}  // namespace

}  // namespace tenon
