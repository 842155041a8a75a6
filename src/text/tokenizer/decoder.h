#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// Turns tokens' names into bytes. It accepts the chains of decoders that can work a token at a time:
// replacements, then bytes, then a character stripped from the start of the joined text.
class Decoder {
 public:
  explicit Decoder(const Field& field);

  // `first` is for the first token of a text, where a word's leading space may be left out.
  std::string bytes(std::string_view name, bool first) const;

  // The character to drop once from the start of the text, or nothing.
  const std::string& stripped() const { return stripped_; }

  // Whether a broken character becomes one U+FFFD for each of its bytes, rather than one in all.
  bool replaces_each_byte() const { return spelling_ == Spelling::kByteFallback; }

 private:
  enum class Spelling { kText, kByteLevel, kByteFallback };

  void read_strip(const Field& step);

  std::vector<std::function<std::string(std::string_view name, bool first)>> replacements_;
  Spelling spelling_ = Spelling::kText;
  std::string stripped_;
};

}  // namespace tenon::tokenization
