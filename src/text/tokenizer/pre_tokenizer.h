#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// Part of the text on its way to becoming words. Never empty.
struct Piece {
  std::string_view text;
  bool starts_input;
};

// Splits text into the words that no token crosses, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  using Sink = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const Sink&)>;

  explicit PreTokenizer(const Field& field);

  // A function that takes pieces and hands their words to `words`. It refers to this object.
  Sink feeding(Sink words) const;

  bool is_byte_level() const { return byte_level_; }

 private:
  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace tenon::tokenization
