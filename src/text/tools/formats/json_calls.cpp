#include "text/tools/formats/json_calls.h"
#include <utility>

namespace tenon {
namespace {

using Form = ToolSyntax::Form;
using Kind = ReplyEvent::Kind;
using Step = ValueScanner::Step;

constexpr std::string_view kNoArguments = "{}";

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

JsonCalls::JsonCalls(const ReplyRules& rules) : CallReader(rules) {
  if (syntax().form == Form::kList) state_ = State::kBeforeList;
  if (syntax().form == Form::kArguments) state_ = State::kBeforeWholeArguments;
}

bool JsonCalls::read(std::string_view marker, ReplyEvents& out) {
  const bool is_in_value =
      state_ == State::kKey || state_ == State::kValue || state_ == State::kBareArguments;
  if (is_in_value && scanner_.is_in_string()) return false;
  if (syntax().opens_with(marker)) {
    if (state_ != State::kAfterObject && state_ != State::kText) break_off(out);
    hold(marker);
    marked_ = true;
    in_list_ = is_unclosed_ = false;
    state_ = State::kAfterOpener;
  } else if (marker == syntax().closer) {
    if (!std::exchange(is_unclosed_, false)) return false;
    drop_last_gap();
    give_up(out);
  } else if (state_ != State::kBareName && state_ != State::kCallId) {
    return false;
  } else if (marker == mistral::kCallId) {
    hold(marker);
    state_ = State::kCallId;
  } else {
    begin_call(out);
    state_ = State::kBeforeBareArguments;
  }
  return true;
}

bool JsonCalls::awaits_marker() const { return state_ == State::kAfterObject; }

void JsonCalls::break_off(ReplyEvents& out) {
  if (state_ == State::kBeforeBareArguments) append(out, Kind::kArguments, kNoArguments);
  give_up(out);
}

bool JsonCalls::read(char byte, ReplyEvents& out) {
  const auto otherwise = [&] { return is_json_space(byte) ? advance(byte, state_) : give_up(out); };
  switch (state_) {
    case State::kText:
      marked_ = in_list_ = false;
      if (syntax().form == Form::kUnmarked && byte == '{') return begin_object();
      read_text(byte, out, syntax().form == Form::kUnmarked && has_called() && (byte == ';' || byte == ','));
      return true;
    case State::kAfterOpener:
      return read_after_opener(byte, out);
    case State::kBeforeList:
      marked_ = in_list_ = true;
      return byte == '[' ? advance(byte, State::kBeforeObject) : otherwise();
    case State::kBeforeObject:
      return byte == '{' ? begin_object() : otherwise();
    case State::kBeforeKey:
      if (byte != '"') return byte == '}' ? end_object(out) : otherwise();
      begin_token(State::kKey);
      return false;
    case State::kKey:
      return read_key(byte, out);
    case State::kBeforeColon:
      return byte == ':' ? advance(byte, State::kBeforeValue) : otherwise();
    case State::kBeforeValue:
      return ValueScanner().push(byte) == Step::kPast ? otherwise() : begin_value(out);
    case State::kValue:
      return read_value(byte, out);
    case State::kAfterValue:
      return byte == ',' ? advance(byte, State::kBeforeKey) : byte == '}' ? end_object(out) : otherwise();
    case State::kAfterObject:
      return read_after_object(byte, out);
    case State::kBareName:
      return read_bare_name(byte, out);
    case State::kCallId:
      return is_in_name(byte) ? hold(byte) : give_up(out);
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
      call_.name = rules().tools.front();
      begin_call(out);
      state_ = State::kWholeArguments;
      return false;
    case State::kWholeArguments:
      append(out, Kind::kArguments, {&byte, 1});
      return true;
  }
  return true;
}

bool JsonCalls::read_after_opener(char byte, ReplyEvents& out) {
  if (is_json_space(byte)) return advance(byte, state_);
  if (byte == '{') return begin_object();
  if (byte == '[') {
    state_ = State::kBeforeList;
  } else if (syntax().form == Form::kListOrArgs && is_in_name(byte)) {
    call_ = {};
    state_ = State::kBareName;
  } else {
    give_up(out);
  }
  return false;
}

bool JsonCalls::read_after_object(char byte, ReplyEvents& out) {
  if (is_json_space(byte)) return advance(byte, state_);
  if (byte == '{' && marked_) return begin_object();
  if (in_list_ && (byte == ',' || byte == ']')) {
    drop();
    in_list_ = byte == ',';
    if (in_list_) state_ = State::kBeforeObject;
    return true;
  }
  if (in_list_) return give_up(out);
  state_ = State::kText;
  return false;
}

bool JsonCalls::read_key(char byte, ReplyEvents& out) {
  hold(byte);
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

bool JsonCalls::begin_value(ReplyEvents& out) {
  if (member_ == Member::kArguments) {
    call_.has_arguments = true;
    if (!call_.name.empty()) begin_call(out);
  }
  begin_token(State::kValue);
  return false;
}

bool JsonCalls::read_value(char byte, ReplyEvents& out) {
  const Step step = scanner_.push(byte);
  if (step != Step::kPast && member_ == Member::kArguments && call_.announced) {
    append(out, Kind::kArguments, {&byte, 1});
  } else if (step != Step::kPast) {
    hold(byte);
  }
  if (step == Step::kInside) return true;

  state_ = State::kAfterValue;
  if (member_ == Member::kArguments) {
    call_.arguments_begin = token_begin_;
    call_.arguments_end = held().size();
  } else if (member_ == Member::kName) {
    if (step == Step::kPast || !take_name()) {
      give_up(out);
    } else if (call_.has_arguments) {
      begin_call(out);
    }
  }
  return step != Step::kPast;
}

// Its arguments may follow at once, without [ARGS].
bool JsonCalls::read_bare_name(char byte, ReplyEvents& out) {
  if (hold_in_name(byte, call_.name)) return true;
  if (byte != '{') return give_up(out);
  begin_call(out);
  begin_token(State::kBareArguments);
  return false;
}

bool JsonCalls::begin_object() {
  call_ = {};
  return advance('{', State::kBeforeKey);
}

bool JsonCalls::end_object(ReplyEvents& out) {
  if (call_.name.empty()) return give_up(out);
  if (!call_.announced) {
    begin_call(out);
    append(out, Kind::kArguments, kNoArguments);
  }
  drop();
  state_ = State::kAfterObject;
  return true;
}

bool JsonCalls::take_name() {
  call_.name = unquoted_name(token());
  return !call_.name.empty() && (marked_ || rules().has_tool(call_.name));
}

void JsonCalls::begin_call(ReplyEvents& out) {
  const std::string early = held().substr(call_.arguments_begin, call_.arguments_end - call_.arguments_begin);
  announce(call_.name, out);
  append(out, Kind::kArguments, early);
  call_.announced = is_unclosed_ = true;
}

void JsonCalls::begin_token(State state) {
  state_ = state;
  token_begin_ = held().size();
  scanner_ = {};
}

bool JsonCalls::advance(char byte, State next) {
  hold(byte);
  state_ = next;
  return true;
}

bool JsonCalls::give_up(ReplyEvents& out) {
  release(out);
  state_ = State::kText;
  return false;
}

}  // namespace tenon
