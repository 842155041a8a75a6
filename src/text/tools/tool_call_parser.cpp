#include "text/tools/tool_call_parser.h"

namespace tenon {
namespace {

void read_bytes(auto& reader, std::string_view text, ReplyEvents& out) {
  for (const char byte : text) {
    if (reader.is_full()) reader.break_off(out);
    while (!reader.read(byte, out)) {
    }
  }
}

}  // namespace

ToolCallParser::ToolCallParser(const ReplyRules& rules)
    : markers_(rules.calls->markers()), reader_(reader_for(rules)) {}

ToolCallParser::Reader ToolCallParser::reader_for(const ReplyRules& rules) {
  using enum ToolSyntax::Form;
  switch (rules.calls->form) {
    case kQwenTags:
    case kGlmTags:
      return TagCalls(rules);
    case kGemma:
      return GemmaCalls(rules);
    case kPython:
      return PythonCalls(rules);
    default:
      return JsonCalls(rules);
  }
}

void ToolCallParser::push(std::string_view text, ReplyEvents& out) {
  const auto read = [&](auto& reader) {
    for (const char byte : text) {
      const auto [plain, marker] = markers_.push(byte);
      read_bytes(reader, plain, out);
      if (marker.empty()) continue;
      if (reader.is_full()) reader.break_off(out);
      if (!reader.read(marker, out)) read_bytes(reader, marker, out);
    }
  };
  std::visit(read, reader_);
}

void ToolCallParser::finish(ReplyEvents& out) {
  const auto end = [&](auto& reader) {
    const std::string begun = markers_.finish();
    if (!reader.awaits_marker()) read_bytes(reader, begun, out);
    reader.drop_last_gap();
    reader.break_off(out);
  };
  std::visit(end, reader_);
}

}  // namespace tenon
