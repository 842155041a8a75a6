#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/part_events.h"
#include "server/reply_format.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// Writes the messages of a chat reply that parsers split into reasoning, content and calls.
class MessageWriter {
 public:
  MessageWriter(ReplyRules rules, const FrontendOptions& served, int choices, bool stream);
  MessageWriter(const MessageWriter&) = delete;
  MessageWriter& operator=(const MessageWriter&) = delete;
  ~MessageWriter() = default;

  // The most that it holds at any time.
  size_t held_bytes() const;

  // The members of a message, or of a delta. `echoed` comes before the content.
  Writing write(JsonWriter& json, const ChoicePart& part, std::string_view echoed);

  // The finish_reason of a choice that has been written, if it stopped by itself.
  std::string_view reason_for_stop(int choice) const;

 private:
  Writing write_text_member(JsonWriter& json, std::string_view name, ReplyEvent::Kind kind, PartEvents events,
                            std::string_view prefix = {}) const;
  Writing write_calls(JsonWriter& json, PartEvents& events, size_t& count);
  std::string next_call_id();

  const ReplyRules rules_;
  const bool stream_;
  const bool short_ids_;
  const uint64_t id_seed_;
  uint64_t ids_made_ = 0;
  std::vector<ReplyParser> parsers_;  // one for each choice of a stream
  std::vector<size_t> calls_;         // how many each choice has begun
};

}  // namespace tenon
