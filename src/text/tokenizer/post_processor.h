#pragma once

#include <optional>

#include <vector>
#include "base/token.h"
#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// The special tokens that go around one text or two.
struct PostProcessor {
  // Stand for the texts in a pair's template.
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  struct Pair {
    std::vector<TokenId> items = {kFirstText, kSecondText};
    size_t first_segment = 1;  // How many of the items have segment id 0. The others have 1.
  };

  static PostProcessor bert(TokenId start, TokenId separator);
  static PostProcessor roberta(TokenId start, TokenId separator);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
  // Empty if the file's template for pairs has no such form. Most models never use theirs.
  std::optional<Pair> pair = Pair();
};

PostProcessor read_post_processor(const Field& field, int id_limit);

}  // namespace tenon::tokenization
