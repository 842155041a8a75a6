#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <variant>
#include "text/tokenizer/added_vocabulary.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_class.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_piece.h"

namespace tenon {

// The stages of a tokenizer, which Tokenizer and Detokenizer run.
struct Tokenizer::Pipeline {
  using Model = std::variant<tokenization::Bpe, tokenization::WordPiece, tokenization::Unigram>;

  Pipeline(tokenization::TokenizerFile file, const tokenization::Stages& stages,
           const tokenization::TokenizerConfig& config);

  Model make_model(tokenization::TokenizerFile& file) const;

  std::optional<std::string_view> name(TokenId id) const;
  std::optional<TokenId> id(std::string_view name) const;
  int size() const;
  // Appends their ids, and hands the normalized text around them to `gaps`, in order.
  void split_at_added_tokens(std::string_view text, std::vector<TokenId>& ids,
                             const tokenization::PreTokenizer::Sink& gaps) const;

  tokenization::Normalizer normalizer;
  tokenization::PreTokenizer pre_tokenizer;
  tokenization::Vocabulary vocabulary;
  tokenization::AddedVocabulary added;
  Model model;
  tokenization::PostProcessor post_processor;
  tokenization::Decoder decoder;
  std::vector<TokenId> end_ids;
};

}  // namespace tenon
