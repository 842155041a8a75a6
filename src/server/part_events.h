#pragma once

#include <optional>
#include "server/reply_format.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// The events of a part, in turn. A copy goes on from the same point, so a reply that has to be read more than
// once is decoded again, and never held as text.
class PartEvents {
 public:
  // A chunk's, which move its choice's decoder and parser on.
  PartEvents(const ChoicePart& part, ReplyParser& parser);

  // A whole choice's. The part may still grow.
  PartEvents(const ChoicePart& part, const ReplyRules& rules)
      : source_({&part, part.decoder, ReplyParser(rules), part.begin}) {}

  // Null at the end of the part.
  const ReplyEvent* current();
  void advance() { ++taken_; }

  // How far a whole choice has been decoded.
  size_t tokens_read() const { return source_->token; }

 private:
  struct Source {
    const ChoicePart* part;
    ChoiceDecoder decoder;
    ReplyParser parser;
    size_t token;
    bool has_ended = false;
  };

  std::optional<Source> source_;
  ReplyEvents ready_;
  size_t taken_ = 0;
};

// The most that this many parsers hold, with their rules.
size_t bytes_of_parsers(const ReplyRules& rules, size_t count);

}  // namespace tenon
