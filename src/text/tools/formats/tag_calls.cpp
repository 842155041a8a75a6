#include "text/tools/formats/tag_calls.h"

#include <utility>

namespace tenon {
namespace {

using Kind = ReplyEvent::Kind;
using Step = ValueScanner::Step;

}  // namespace

TagCalls::TagCalls(const ReplyRules& rules)
    : CallReader(rules), is_qwen_(syntax().form == ToolSyntax::Form::kQwenTags) {}

bool TagCalls::read(char byte, ReplyEvents& out) {
  std::string json;
  bool fits = true;
  switch (state_) {
    case State::kText:
      read_text(byte, out);
      break;
    case State::kOpened:
      if (is_json_space(byte)) return hold(byte);
      if (!is_qwen_) state_ = State::kName;
      fits = !is_qwen_ && hold_in_name(byte, name_);
      break;
    case State::kName:
      if (hold_in_name(byte, name_)) break;
      fits = is_qwen_ ? byte == '>' && !name_.empty() : is_json_space(byte);
      if (fits && is_qwen_) begin_call(out);
      if (!fits || is_qwen_) break;
      state_ = State::kAfterName;
      return hold(byte);
    case State::kAfterName:
      fits = is_json_space(byte) && hold(byte);
      break;
    case State::kBetween:
      fits = is_json_space(byte);
      break;
    case State::kKey:
      if (is_qwen_ && byte == '>') {
        begin_value(json);
        break;
      }
      if (key_.size() <= kMaxKeyBytes) key_ += byte;
      text_.push(byte, json);
      break;
    case State::kAfterKey:
      if (is_json_space(byte)) break;
      begin_value(json);
      [[fallthrough]];
    case State::kValue:
      read_value(byte, json);
      break;
  }
  append(out, Kind::kArguments, json);
  if (!fits) break_off(out);
  return fits;
}

bool TagCalls::read(std::string_view marker, ReplyEvents& out) {
  if (state_ < State::kBetween && read_before_call(marker, out)) return true;
  if (state_ < State::kBetween || (state_ == State::kValue && !ends_value(marker))) return false;
  std::string json;
  if (state_ == State::kKey && marker == glm::kKeyEnd) {
    state_ = State::kAfterKey;
  } else if (state_ == State::kKey || state_ == State::kAfterKey) {
    begin_value(json);
  }
  if (state_ == State::kValue && marker != glm::kValue) end_value(json);
  if (marker == qwen::kParameter || marker == glm::kKey) {
    if (std::exchange(has_members_, true)) json += ", ";
    key_.clear();
    state_ = State::kKey;
  }
  const bool begins_next = syntax().opens_with(marker) || marker == qwen::kFunction;
  if (begins_next || marker == qwen::kFunctionEnd || marker == syntax().closer) end_call(json);
  append(out, Kind::kArguments, json);
  if (marker == syntax().closer) is_unclosed_ = false;
  return !begins_next || read_before_call(marker, out);
}

// Returns whether it has dealt with the marker. Qwen's models sometimes leave out the opener.
bool TagCalls::read_before_call(std::string_view marker, ReplyEvents& out) {
  if (syntax().opens_with(marker) || marker == qwen::kFunction) {
    if (state_ != State::kText && (state_ != State::kOpened || marker != qwen::kFunction)) release(out);
    hold(marker);
    name_.clear();
    is_unclosed_ = false;
    state_ = marker == qwen::kFunction ? State::kName : State::kOpened;
    return true;
  }
  const bool closes = marker == syntax().closer;
  if (state_ == State::kText && is_unclosed_ && (closes || marker == qwen::kFunctionEnd)) {
    drop();
    is_unclosed_ = !closes;
    return true;
  }
  const bool has_name = state_ == State::kName || state_ == State::kAfterName;
  if (!is_qwen_ && has_name && (closes || marker == glm::kKey)) begin_call(out);
  return false;
}

bool TagCalls::awaits_marker() const {
  return state_ == State::kBetween || state_ == State::kAfterKey || (state_ == State::kText && is_unclosed_);
}

void TagCalls::break_off(ReplyEvents& out) {
  std::string json;
  if (state_ == State::kBetween) end_call(json);
  if (state_ == State::kValue && holds_line_break_) put_in_value('\n', json);
  if (state_ == State::kValue && brackets_) brackets_->break_off(json);
  if (state_ == State::kValue) text_.break_off(json);
  append(out, Kind::kArguments, json);
  release(out);
  state_ = State::kText;
}

// A value may lack its closing tag.
bool TagCalls::ends_value(std::string_view marker) const {
  if (!is_qwen_) return marker == glm::kValueEnd || marker == glm::kCallEnd;
  return marker == qwen::kParameterEnd ||
         (holds_line_break_ && (marker == qwen::kParameter || marker == qwen::kFunctionEnd));
}

// Qwen puts a line break on each side of a value.
void TagCalls::read_value(char byte, std::string& json) {
  const bool is_line_break = is_qwen_ && byte == '\n';
  if (std::exchange(is_value_new_, false) && is_line_break) return;
  if (std::exchange(holds_line_break_, is_line_break)) put_in_value('\n', json);
  if (!is_line_break) put_in_value(byte, json);
}

void TagCalls::put_in_value(char byte, std::string& json) {
  if (is_value_empty_ && !is_json_space(byte)) {
    is_value_empty_ = false;
    const JsonTypes types = rules().parameters_of(name_)[key_];
    if ((byte == '[' || byte == '{') && (types & json_type::kString) == 0) {
      brackets_.emplace();
      text_ = TypedText();
    }
  }
  if (!brackets_) return text_.push(byte, json);
  const Step step = is_past_brackets_ ? Step::kPast : brackets_->push(byte, json);
  is_past_brackets_ = step != Step::kInside;
  if (step == Step::kPast && !is_json_space(byte)) json += byte;
}

void TagCalls::begin_call(ReplyEvents& out) {
  announce(name_, out);
  append(out, Kind::kArguments, "{");
  is_unclosed_ = true;
  has_members_ = false;
  state_ = State::kBetween;
}

void TagCalls::begin_value(std::string& json) {
  text_.finish(json);
  json += ": ";
  text_ = TypedText(rules().parameters_of(name_)[key_]);
  is_value_empty_ = is_value_new_ = true;
  is_past_brackets_ = holds_line_break_ = false;
  state_ = State::kValue;
}

void TagCalls::end_value(std::string& json) {
  if (brackets_) {
    std::exchange(brackets_, std::nullopt)->break_off(json);
  } else {
    text_.finish(json);
  }
  state_ = State::kBetween;
}

void TagCalls::end_call(std::string& json) {
  json += '}';
  state_ = State::kText;
}

}  // namespace tenon
