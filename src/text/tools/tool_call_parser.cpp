#include "text/tools/tool_call_parser.h"

#include <algorithm>

namespace tenon {
namespace {

using Form = ToolSyntax::Form;
using Kind = ReplyEvent::Kind;
using Step = ValueScanner::Step;

constexpr std::string_view kNoArguments = "{}";
constexpr size_t kMaxBareMarkerBytes = 64;

bool is_alphanumeric(char byte) {
  return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

bool is_in_name(char byte) { return is_alphanumeric(byte) || byte == '_' || byte == '-' || byte == '.'; }

// Empty unless it is a JSON string. An escape may stand only for punctuation, as in "\/".
std::string unquoted_name(std::string_view text) {
  if (text.size() < 2 || text.front() != '"') return {};
  std::string name;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    const bool escaped = text[i] == '\\';
    if (escaped) ++i;
    if (name.size() == kMaxToolNameBytes || (escaped && is_alphanumeric(text[i]))) return {};
    name += text[i];
  }
  return name;
}

}  // namespace

ToolCallParser::ToolCallParser(const ToolSyntax& syntax, std::span<const std::string> tools)
    : syntax_(&syntax), tools_(tools) {
  if (syntax.form == Form::kList) state_ = State::kBeforeList;
  if (syntax.form == Form::kArguments) state_ = State::kBeforeWholeArguments;
}

void ToolCallParser::push(std::string_view text, ReplyEvents& out) {
  for (const char byte : text) {
    if (held_.size() >= kMaxHeldBytes) give_up(out);
    while (!read(byte, out)) {
    }
  }
}

void ToolCallParser::finish(ReplyEvents& out) {
  if (state_ == State::kBeforeBareArguments) append(out, Kind::kArguments, kNoArguments);
  if (has_called_ && (state_ == State::kText || std::ranges::all_of(held_, is_json_space))) held_.clear();
  give_up(out);
}

bool ToolCallParser::read(char byte, ReplyEvents& out) {
  const auto otherwise = [&] { return is_json_space(byte) ? hold(byte, state_) : give_up(out); };
  switch (state_) {
    case State::kText:
      return read_text(byte, out);
    case State::kOpener:
      return read_marker(syntax_->opener, State::kAfterOpener, byte, out);
    case State::kAfterOpener:
      return read_after_opener(byte, out);
    case State::kBeforeList:
      marked_ = in_list_ = true;
      return byte == '[' ? hold(byte, State::kBeforeObject) : otherwise();
    case State::kBeforeObject:
      return byte == '{' ? begin_object() : otherwise();
    case State::kBeforeKey:
      if (byte != '"') return byte == '}' ? end_object(out) : otherwise();
      begin_token(State::kKey);
      return false;
    case State::kKey:
      return read_key(byte, out);
    case State::kBeforeColon:
      return byte == ':' ? hold(byte, State::kBeforeValue) : otherwise();
    case State::kBeforeValue:
      return ValueScanner().push(byte) == Step::kPast ? otherwise() : begin_value(out);
    case State::kValue:
      return read_value(byte, out);
    case State::kAfterValue:
      return byte == ',' ? hold(byte, State::kBeforeKey) : byte == '}' ? end_object(out) : otherwise();
    case State::kAfterObject:
      return read_after_object(byte, out);
    case State::kCloser:
      return read_marker(syntax_->closer, State::kText, byte, out);
    case State::kBareName:
    case State::kBareMarkers:
      return read_bare_head(byte, out);
    case State::kBeforeBareArguments:
      if (is_json_space(byte)) return true;
      if (byte != '{') append(out, Kind::kArguments, kNoArguments);
      begin_token(byte == '{' ? State::kBareArguments : State::kText);
      return false;
    case State::kBareArguments: {
      const Step step = scanner_.push(byte);
      if (step != Step::kPast) append(out, Kind::kArguments, {&byte, 1});
      if (step != Step::kInside) state_ = State::kText;
      return step != Step::kPast;
    }
    case State::kBeforeWholeArguments:
      if (is_json_space(byte)) return true;
      call_.name = tools_.front();
      announce(out);
      state_ = State::kWholeArguments;
      return false;
    case State::kWholeArguments:
      append(out, Kind::kArguments, {&byte, 1});
      return true;
  }
  return true;
}

bool ToolCallParser::read_text(char byte, ReplyEvents& out) {
  const bool unmarked = syntax_->form == Form::kUnmarked;
  marked_ = in_list_ = false;
  if (syntax_->opener.starts_with(byte)) {
    marked_ = true;
    begin_token(State::kOpener);
    return false;
  }
  if (unmarked && byte == '{') return begin_object();
  // What only separates calls is not content.
  const bool separates = is_json_space(byte) || (unmarked && has_called_ && (byte == ';' || byte == ','));
  if (in_gap_ && separates) return hold(byte, State::kText);
  held_ += byte;
  give_up(out);
  return true;
}

bool ToolCallParser::read_marker(std::string_view marker, State after, char byte, ReplyEvents& out) {
  if (byte != marker[token().size()]) return give_up(out);
  held_ += byte;
  if (token().size() < marker.size()) return true;
  state_ = after;
  if (after == State::kText) held_.clear();
  return true;
}

bool ToolCallParser::read_after_opener(char byte, ReplyEvents& out) {
  if (is_json_space(byte)) return hold(byte, state_);
  if (byte == '{') return begin_object();
  if (byte == '[') {
    state_ = State::kBeforeList;
  } else if (syntax_->form == Form::kListOrArgs && is_in_name(byte)) {
    call_ = {};
    state_ = State::kBareName;
  } else {
    give_up(out);
  }
  return false;
}

bool ToolCallParser::read_after_object(char byte, ReplyEvents& out) {
  if (is_json_space(byte)) return hold(byte, state_);
  if (byte == '{' && marked_) return begin_object();
  if (in_list_ && (byte == ',' || byte == ']')) {
    held_.clear();
    in_list_ = byte == ',';
    if (in_list_) state_ = State::kBeforeObject;
    return true;
  }
  if (in_list_) return give_up(out);
  begin_token(syntax_->closer.starts_with(byte) ? State::kCloser : State::kText);
  return false;
}

bool ToolCallParser::read_key(char byte, ReplyEvents& out) {
  held_ += byte;
  if (scanner_.push(byte) != Step::kLast) return true;
  const std::string_view key = token();
  const bool is_arguments = key == R"("arguments")" || key == R"("parameters")";
  member_ = key == R"("name")" ? Member::kName : is_arguments ? Member::kArguments : Member::kOther;
  state_ = State::kBeforeColon;

  const bool repeated = is_arguments ? call_.has_arguments : member_ == Member::kName && !call_.name.empty();
  // Without a marker, any other key shows this to be JSON that the model means as its answer.
  const bool foreign = member_ == Member::kOther && !marked_ && !call_.announced && key != R"("type")";
  if (repeated || foreign) give_up(out);
  return true;
}

bool ToolCallParser::begin_value(ReplyEvents& out) {
  if (member_ == Member::kArguments) {
    call_.has_arguments = true;
    if (!call_.name.empty()) announce(out);
  }
  begin_token(State::kValue);
  return false;
}

bool ToolCallParser::read_value(char byte, ReplyEvents& out) {
  const Step step = scanner_.push(byte);
  if (step != Step::kPast && member_ == Member::kArguments && call_.announced) {
    append(out, Kind::kArguments, {&byte, 1});
  } else if (step != Step::kPast) {
    held_ += byte;
  }
  if (step == Step::kInside) return true;

  state_ = State::kAfterValue;
  if (member_ == Member::kArguments) {
    call_.arguments_begin = token_begin_;
    call_.arguments_end = held_.size();
  } else if (member_ == Member::kName) {
    if (step == Step::kPast || !take_name()) {
      give_up(out);
    } else if (call_.has_arguments) {
      announce(out);
    }
  }
  return step != Step::kPast;
}

// name[ARGS], name[CALL_ID]id[ARGS], or the name and at once its arguments.
bool ToolCallParser::read_bare_head(char byte, ReplyEvents& out) {
  if (state_ == State::kBareName) {
    if (is_in_name(byte) && call_.name.size() < kMaxToolNameBytes) {
      call_.name += byte;
      return hold(byte, state_);
    }
    if (byte != '[' && byte != '{') return give_up(out);
    if (byte == '{') announce(out);
    begin_token(byte == '{' ? State::kBareArguments : State::kBareMarkers);
    return false;
  }
  if (token().size() == kMaxBareMarkerBytes || (!is_in_name(byte) && byte != '[' && byte != ']')) {
    return give_up(out);
  }
  held_ += byte;
  if (token() == kArgumentsMarker ||
      (token().starts_with(kCallIdMarker) && token().ends_with(kArgumentsMarker))) {
    announce(out);
    state_ = State::kBeforeBareArguments;
  }
  return true;
}

bool ToolCallParser::begin_object() {
  call_ = {};
  return hold('{', State::kBeforeKey);
}

bool ToolCallParser::end_object(ReplyEvents& out) {
  if (call_.name.empty()) return give_up(out);
  if (!call_.announced) {
    announce(out);
    append(out, Kind::kArguments, kNoArguments);
  }
  held_.clear();
  state_ = State::kAfterObject;
  return true;
}

bool ToolCallParser::take_name() {
  call_.name = unquoted_name(token());
  return !call_.name.empty() && (marked_ || std::ranges::binary_search(tools_, call_.name));
}

void ToolCallParser::announce(ReplyEvents& out) {
  append(out, Kind::kCall, call_.name);
  append(out, Kind::kArguments,
         std::string_view(held_).substr(call_.arguments_begin, call_.arguments_end - call_.arguments_begin));
  held_.clear();
  call_.announced = has_called_ = in_gap_ = true;
}

void ToolCallParser::begin_token(State state) {
  state_ = state;
  token_begin_ = held_.size();
  scanner_ = {};
}

bool ToolCallParser::hold(char byte, State next) {
  held_ += byte;
  state_ = next;
  return true;
}

// What was held is not searched again, which keeps the time linear.
bool ToolCallParser::give_up(ReplyEvents& out) {
  append(out, Kind::kContent, held_);
  in_gap_ &= held_.empty();
  held_.clear();
  state_ = State::kText;
  return false;
}

}  // namespace tenon
