#include "server/part_events.h"

namespace tenon {
namespace {

std::string text_of(const ChoicePart& part, ChoiceDecoder& decoder, size_t token) {
  return decoder.push(part.output.tokens[token], part.output.place_of(token)).text;
}

}  // namespace

PartEvents::PartEvents(const ChoicePart& part, ReplyParser& parser) {
  std::string text;
  for (size_t i = part.begin; i < part.end; ++i) text += text_of(part, part.decoder, i);
  ready_ = parser.push(text, part.last());
}

const ReplyEvent* PartEvents::current() {
  while (taken_ == ready_.size() && source_ && !source_->has_ended) {
    auto& [part, decoder, parser, token, has_ended] = *source_;
    if (token == part->end && !part->last()) break;
    const std::string text = token < part->end ? text_of(*part, decoder, token++) : "";
    has_ended = token == part->end && part->last();
    ready_ = parser.push(text, has_ended);
    taken_ = 0;
  }
  return taken_ < ready_.size() ? &ready_[taken_] : nullptr;
}

size_t bytes_of_parsers(const ReplyRules& rules, size_t count) {
  constexpr size_t kParserBytes = sizeof(ReplyParser) + 4 * kMaxToolNameBytes;
  // A string may have twice the room that it uses.
  size_t bytes = count * (kParserBytes + (rules.calls != nullptr ? 2 * kMaxHeldBytes : 0));
  bytes += rules.held_bytes();
  return bytes;
}

}  // namespace tenon
