#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/vocabulary.h"

namespace tenon::tokenization {

// Byte-pair encoding of one word at a time.
class Bpe {
  struct Merge {
    uint32_t rank = std::numeric_limits<uint32_t>::max();
    TokenId result = -1;
  };

  // A node of the word's linked list.
  struct Symbol {
    TokenId id;
    int32_t previous;
    int32_t next;
    uint32_t begin;  // In the word.
    Merge with_next;
  };

 public:
  // Memory that one thread reuses from word to word.
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;
  };

  // Throws if `model` has a setting that this class does not implement.
  static void check_supported(const Field& model);

  // `vocabulary` must outlive this object. For no `merges`, see TokenizerFile.
  Bpe(const Field& model, const Vocabulary& vocabulary, const std::optional<std::deque<MergeEntry>>& merges,
      bool byte_level);

  // Appends to `ids`, in O(n log n) for a word of n characters.
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const;

 private:
  void read_merges(const std::deque<MergeEntry>& merges, const Field& field);
  void spell(std::string_view word, std::vector<Symbol>& symbols) const;
  std::optional<Merge> merge_with_next(std::string_view word, const std::vector<Symbol>& symbols,
                                       int32_t at) const;
  void merge(std::string_view word, Scratch& scratch) const;

  const Vocabulary& vocabulary_;
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  // The first characters, which cover ASCII and the byte alphabet, need no hashing.
  std::array<std::optional<TokenId>, kByteAlphabetEnd> character_ids_;
  // All empty without byte_fallback.
  ByteIds byte_ids_;
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool merges_by_id_;
};

}  // namespace tenon::tokenization
