#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "text/tokenizer/field.h"
#include "text/tokenizer/vocabulary.h"

namespace tenon::tokenization {

// BERT's model: a word is cut into the longest tokens from its start, and is unknown as a whole if that
// fails.
class WordPiece {
 public:
  // Memory that one thread reuses from word to word.
  using Scratch = std::string;

  // `vocabulary` must outlive this object.
  WordPiece(const Field& model, const Vocabulary& vocabulary);

  // Appends to `ids`.
  void encode(std::string_view word, Scratch& name, std::vector<TokenId>& ids) const;

 private:
  bool append_pieces(std::string_view word, std::string& name, std::vector<TokenId>& ids) const;

  const Vocabulary& vocabulary_;
  std::string prefix_;  // Marks the tokens that continue a word.
  int64_t most_characters_;
  TokenId unknown_id_;
};

}  // namespace tenon::tokenization
