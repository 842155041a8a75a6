#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>
#include "text/tokenizer/field.h"
#include "text/tokenizer/vocabulary.h"

namespace tenon::tokenization {

// SentencePiece's model: a word is cut into the tokens whose scores have the highest sum.
class Unigram {
  // The last token of the best way to spell the word up to some byte.
  struct Ending {
    double score = 0;
    TokenId id = 0;
    uint32_t size = 0;  // 0 until a way is found
  };

 public:
  // Memory that one thread reuses from word to word.
  using Scratch = std::vector<Ending>;

  // `vocabulary` must outlive this object. `scores` are by id.
  Unigram(const Field& model, const Vocabulary& vocabulary, std::vector<double> scores);

  // Appends to `ids`. Throws RequestError for an unknown character if the model has no unknown token.
  void encode(std::string_view word, Scratch& endings, std::vector<TokenId>& ids) const;

 private:
  void find_endings(std::string_view word, std::vector<Ending>& endings) const;
  void append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const;

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  double unknown_score_;
  std::optional<TokenId> unknown_id_;
  ByteIds byte_ids_;
  // Two Bloom filters, over the tokens and over their proper prefixes. They prune a search as a trie would,
  // and take a fraction of the time to build.
  std::vector<bool> may_be_token_;
  std::vector<bool> may_go_on_;
};

}  // namespace tenon::tokenization
