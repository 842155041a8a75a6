#pragma once

#include <string>
#include <string_view>
#include "text/tools/reply_event.h"
#include "text/tools/reply_rules.h"

namespace tenon {

// What the readers of all formats share: the text around calls, and the framing that becomes content if no
// call comes of it. ToolCallParser gives each reader the bytes and markers of an answer, through
//
//   bool read(char byte, ReplyEvents& out);              // false if the byte is still to be read
//   bool read(std::string_view marker, ReplyEvents& out);  // false if the marker is only text here
//   bool awaits_marker() const;  // whether a call has begun, and no text of it can come next
//   void break_off(ReplyEvents& out);  // at the end, or when too much is held
class CallReader {
 public:
  // `rules` must outlive the reader.
  explicit CallReader(const ReplyRules& rules) : rules_(&rules) {}

  bool is_full() const { return held_.size() >= kMaxHeldBytes; }
  // What only follows the last call is not content.
  void drop_last_gap();

 protected:
  const ReplyRules& rules() const { return *rules_; }
  const ToolSyntax& syntax() const { return *rules_->calls; }
  const std::string& held() const { return held_; }
  bool has_called() const { return has_called_; }

  // A byte outside any call. Neither white space nor a separator is content if it only stands between calls.
  void read_text(char byte, ReplyEvents& out, bool is_separator = false);
  // Returns true, since the byte has then been read.
  bool hold(char byte);
  void hold(std::string_view text) { held_ += text; }
  // Holds a byte of a name that has no quotes. False if it cannot be one.
  bool hold_in_name(char byte, std::string& name);
  void drop();
  // What was held is not searched again, which keeps the time linear.
  void release(ReplyEvents& out);
  void announce(std::string_view name, ReplyEvents& out);

 private:
  const ReplyRules* rules_;
  std::string held_;
  size_t gap_bytes_ = 0;  // with which that begins
  bool in_gap_ = true;    // whether no content has come since the start or the last call
  bool has_called_ = false;
};

}  // namespace tenon
