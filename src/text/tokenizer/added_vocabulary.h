#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_token.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace tenon::tokenization {

// The added tokens: their ids, and where they stand in a text.
class AddedVocabulary {
 public:
  struct Entry {
    AddedToken token;
    TokenId id;
    std::string name;  // The content, normalized if the token is.
  };

  // As in the tokenizers package, ids in the files are not consulted: a token has its id in the model, or
  // else the next after the model's. A token given twice keeps its id and takes the later flags.
  AddedVocabulary(std::span<const AddedToken> tokens, const Vocabulary& vocabulary,
                  const Normalizer& normalizer);

  // Null if there is none.
  const Entry* find(TokenId id) const;
  const Entry* find(std::string_view content) const;
  std::span<const Entry> entries() const { return entries_; }
  int id_limit() const { return id_limit_; }

  // Appends the ids of the added tokens in `piece` and hands the text around them to `gaps`, in order. It
  // looks for the tokens that are `normalized`, or for the others.
  void split(Piece piece, bool normalized, std::vector<TokenId>& ids, const PreTokenizer::Sink& gaps) const;

 private:
  class Trie {
   public:
    Trie() : entries_(1) {}

    void insert(std::string_view name, uint32_t entry);
    // The entry with the longest name that `text` starts with.
    std::optional<uint32_t> longest_prefix(std::string_view text) const;

   private:
    std::bitset<256> first_bytes_;
    boost::unordered_flat_map<uint64_t, uint32_t> children_;  // By node and byte.
    std::vector<std::optional<uint32_t>> entries_;            // By node; the root is 0.
  };

  std::vector<Entry> entries_;
  boost::unordered_flat_map<TokenId, uint32_t> by_id_;
  boost::unordered_flat_map<std::string, uint32_t, std::hash<std::string>> by_content_;
  Trie raw_;
  Trie normalized_;
  int id_limit_ = 0;
};

}  // namespace tenon::tokenization
