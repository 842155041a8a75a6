// Input: a byte each for the tool syntax, the reasoning syntax and the length of a piece, and then a reply.
#include "fuzz.h"
#include "text/tokenizer/utf8.h"
#include "text/tools/reply_parser.h"

namespace tenon::fuzz {
namespace {

ReplyRules choose_rules(uint8_t calls, uint8_t reasoning) {
  static const std::vector<std::string_view> tool_parsers = tool_parser_names();
  static const std::vector<std::string_view> reasoning_parsers = reasoning_parser_names();
  ReplyRules rules{.thinking = static_cast<Thinking>(reasoning / 16 % 3), .tools = {"f", "get_weather"}};
  if (reasoning % 16U < reasoning_parsers.size())
    rules.reasoning = &reasoning_syntax(reasoning_parsers[reasoning % 16]);
  const size_t form = calls % (tool_parsers.size() + 2);
  rules.calls = form == 0 ? &kRequiredCalls : form == 1 ? &kNamedCall : &tool_syntax(tool_parsers[form - 2]);
  using namespace json_type;
  rules.parameters["f"] = {{{"a", kArray}, {"n", kInteger}, {"s", kString}, {"m", kString | kNull}}};
  return rules;
}

}  // namespace

void run(std::string_view input) {
  const uint8_t calls = take_byte(input);
  const ReplyRules rules = choose_rules(calls, take_byte(input));
  const size_t piece_bytes = 1 + take_byte(input) % 16;
  const bool is_valid = tokenization::valid_prefix_size(input) == input.size();

  ReplyParser parser(rules);
  ReplyEvents joined;
  for (std::string_view rest = input; !rest.empty();) {
    size_t size = std::min(piece_bytes, rest.size());
    while (size < rest.size() && (rest[size] & 0xC0) == 0x80) ++size;
    for (const auto& [kind, text] : parser.push(rest.substr(0, size), size == rest.size())) {
      TENON_ASSERT(!is_valid || tokenization::valid_prefix_size(text) == text.size());
      TENON_ASSERT(kind != ReplyEvent::Kind::kArguments || parser.calls() > 0);
      append(joined, kind, text);
    }
    rest.remove_prefix(size);
  }
  TENON_ASSERT(joined == ReplyParser(rules).push(input, true));

  if (rules.reasoning == nullptr && rules.calls != &kNamedCall && !rules.is_harmony() &&
      parser.calls() == 0 && !input.empty()) {
    TENON_ASSERT(joined.size() == 1 && joined.front().text == input);
  }
}

}  // namespace tenon::fuzz
