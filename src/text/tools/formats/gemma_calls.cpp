#include "text/tools/formats/gemma_calls.h"

#include <utility>

namespace tenon {
namespace {

using Kind = ReplyEvent::Kind;
using Step = ValueScanner::Step;

}  // namespace

bool GemmaCalls::read(char byte, ReplyEvents& out) {
  if (state_ == State::kText) {
    read_text(byte, out);
    return true;
  }
  if (state_ == State::kArguments) {
    std::string json;
    const Step step = arguments_.push(byte, json);
    append(out, Kind::kArguments, json);
    if (step != Step::kInside) state_ = State::kText;
    return step != Step::kPast;
  }
  if (name_.empty() && is_json_space(byte)) return hold(byte);
  if (hold_in_name(byte, name_)) {
    if (!has_prefix_ && name_ == gemma::kCall) {
      has_prefix_ = true;
      name_.clear();
    }
    return true;
  }
  if (name_.empty() || (byte != '{' && byte != '(')) {
    break_off(out);
    return false;
  }
  announce(name_, out);
  arguments_ = LiteralReader(&rules().parameters_of(name_));
  is_unclosed_ = true;
  state_ = State::kArguments;
  return false;
}

bool GemmaCalls::read(std::string_view marker, ReplyEvents& out) {
  if (marker == gemma::kQuote) {
    std::string json;
    const bool is_quote = state_ == State::kArguments && arguments_.push_quote(json);
    append(out, Kind::kArguments, json);
    return is_quote;
  }
  if (state_ == State::kArguments && arguments_.is_in_string()) return false;
  if (state_ != State::kText) break_off(out);
  if (marker == syntax().closer) return std::exchange(is_unclosed_, false);
  hold(marker);
  name_.clear();
  has_prefix_ = is_unclosed_ = false;
  state_ = State::kName;
  return true;
}

bool GemmaCalls::awaits_marker() const { return is_unclosed_ && !arguments_.is_in_string(); }

void GemmaCalls::break_off(ReplyEvents& out) {
  std::string json;
  if (state_ == State::kArguments) arguments_.break_off(json);
  append(out, Kind::kArguments, json);
  release(out);
  state_ = State::kText;
}

}  // namespace tenon
