#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "text/tokenizer/field.h"

namespace tenon::tokenization {

// SentencePiece's precompiled normalization rules: a double-array trie from spellings to their replacements.
class CharacterMap {
 public:
  // `field` holds the rules in base64.
  explicit CharacterMap(const Field& field);

  // As the tokenizers package applies them: to a short grapheme cluster as a whole, or else to each
  // character.
  std::string apply(std::string_view text) const;

 private:
  // The replacement for the shortest spelling that `text` begins with.
  std::optional<std::string_view> find(std::string_view text) const;
  void append_cluster(std::string_view cluster, std::string& out) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // Each ends with a zero byte.
  std::bitset<256> kept_;     // The ASCII characters that no rule changes.
};

}  // namespace tenon::tokenization
