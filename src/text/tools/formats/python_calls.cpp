#include "text/tools/formats/python_calls.h"

#include <utility>

namespace tenon {
namespace {

using Kind = ReplyEvent::Kind;
using Step = ValueScanner::Step;

}  // namespace

bool PythonCalls::read(char byte, ReplyEvents& out) {
  switch (state_) {
    case State::kText:
      is_sure_ = false;
      if (byte == '[') return expect_name(byte);
      read_text(byte, out);
      return true;
    case State::kOpened:
      if (byte == '[') return expect_name(byte);
      if (is_json_space(byte)) return hold(byte);
      break;
    case State::kName:
    case State::kFirstKey:
      if (read_head(byte, out)) return true;
      break;
    case State::kArguments:
      return read_arguments(byte, out);
    case State::kAfterCall:
      if (is_json_space(byte)) return true;
      name_.clear();
      state_ = State::kName;
      return byte == ',';
  }
  break_off(out);
  return false;
}

// Up to the first '=' or ')', before which it may be prose, such as [f(x) for x in y].
bool PythonCalls::read_head(char byte, ReplyEvents& out) {
  if (state_ == State::kName) {
    if (name_.empty() && is_json_space(byte)) return hold(byte);
    if (name_.empty() && byte == ']' && is_sure_ && is_unclosed_) {
      drop();
      state_ = State::kText;
      return true;
    }
    if (hold_in_name(byte, name_)) return true;
    if (byte != '(' || name_.empty() || !(is_sure_ || rules().has_tool(name_))) return false;
    arguments_begin_ = held().size();
    state_ = State::kFirstKey;
    return hold(byte);
  }
  if (is_in_name(byte) || is_json_space(byte)) return hold(byte);
  const std::string begun = held().substr(arguments_begin_);
  if (byte != (trimmed(begun) == "(" ? ')' : '=')) return false;
  announce(name_, out);
  arguments_ = LiteralReader(&rules().parameters_of(name_));
  is_sure_ = is_unclosed_ = true;
  state_ = State::kArguments;
  for (const char each : begun + byte) read_arguments(each, out);
  return true;
}

bool PythonCalls::read_arguments(char byte, ReplyEvents& out) {
  std::string json;
  const Step step = arguments_.push(byte, json);
  append(out, Kind::kArguments, json);
  if (step != Step::kInside) state_ = step == Step::kLast ? State::kAfterCall : State::kText;
  return step != Step::kPast;
}

bool PythonCalls::expect_name(char byte) {
  name_.clear();
  state_ = State::kName;
  return hold(byte);
}

bool PythonCalls::read(std::string_view marker, ReplyEvents& out) {
  if (state_ == State::kArguments && arguments_.is_in_string()) return false;
  if (state_ != State::kText) break_off(out);
  if (marker == syntax().closer) return std::exchange(is_unclosed_, false);
  hold(marker);
  is_sure_ = true;
  is_unclosed_ = false;
  state_ = State::kOpened;
  return true;
}

bool PythonCalls::awaits_marker() const { return state_ == State::kAfterCall; }

void PythonCalls::break_off(ReplyEvents& out) {
  std::string json;
  if (state_ == State::kArguments) arguments_.break_off(json);
  append(out, Kind::kArguments, json);
  release(out);
  state_ = State::kText;
}

}  // namespace tenon
