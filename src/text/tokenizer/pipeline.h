#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_vocabulary.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_config.h"

namespace tenon {

// The stages of a tokenizer, which Tokenizer and Detokenizer run.
struct Tokenizer::Pipeline {
  Pipeline(tokenization::TokenizerFile file, const tokenization::TokenizerConfig& config);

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
  tokenization::Bpe bpe;
  tokenization::PostProcessor post_processor;
  tokenization::Decoder decoder;
  std::vector<TokenId> end_ids;
};

}  // namespace tenon
