#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// A literal string or a regular expression to look for in valid UTF-8. Threads may share one.
class Pattern {
 public:
  static Pattern literal(std::string text);
  // `source` is in Oniguruma's syntax, as in tokenizer.json. Throws Error.
  static Pattern regex(std::string_view source);
  // {"String": ...} or {"Regex": ...}.
  static Pattern read(const Field& field);

  // Cuts `text` into matches and the gaps between them, in order. Only a match can be empty. Throws
  // RequestError if the expression backtracks without bound.
  using Visitor = std::function<void(std::string_view segment, bool is_match)>;
  void segment(std::string_view text, const Visitor& visit) const;

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  class Regex;
  Pattern() = default;

  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace tenon::tokenization
