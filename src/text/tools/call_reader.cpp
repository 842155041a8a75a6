#include "text/tools/call_reader.h"

#include <utility>

namespace tenon {

void CallReader::drop_last_gap() {
  if (has_called_ && trimmed(std::string_view(held_).substr(gap_bytes_)).empty()) drop();
}

void CallReader::read_text(char byte, ReplyEvents& out, bool is_separator) {
  held_ += byte;
  if (in_gap_ && (is_separator || is_json_space(byte))) {
    gap_bytes_ = held_.size();
  } else {
    release(out);
  }
}

bool CallReader::hold(char byte) {
  held_ += byte;
  return true;
}

bool CallReader::hold_in_name(char byte, std::string& name) {
  if (!is_in_name(byte) || name.size() == kMaxToolNameBytes) return false;
  name += byte;
  return hold(byte);
}

void CallReader::drop() {
  held_.clear();
  gap_bytes_ = 0;
}

void CallReader::release(ReplyEvents& out) {
  append(out, ReplyEvent::Kind::kContent, held_);
  in_gap_ &= held_.empty();
  drop();
}

void CallReader::announce(std::string_view name, ReplyEvents& out) {
  append(out, ReplyEvent::Kind::kCall, name);
  drop();
  has_called_ = in_gap_ = true;
}

}  // namespace tenon
