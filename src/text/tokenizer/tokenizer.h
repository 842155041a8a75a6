#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace tenon {

struct DecodeOptions {
  bool skip_special_tokens = true;
  bool spaces_between_special_tokens = true;
};

// One text or two, with the tokenizer's special tokens around them.
struct JoinedIds {
  std::vector<TokenId> ids;
  size_t second_segment = 0;  // Where segment id 1 begins, or the number of ids if it does not.
};

// A model's tokenizer. Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // Reads tokenizer.json, or else vocab.txt or cl100k_base.tiktoken, and the settings beside it. Throws
  // ModelError.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  // Throws RequestError if `text` is not valid UTF-8. A shielded text loses its Shield's marks.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, bool is_shielded = false) const;

  // Adds the special tokens to texts that were encoded without them. For a pair, this and the count throw
  // RequestError unless the template's segment ids are zeros followed by ones.
  JoinedIds join(std::span<const TokenId> first,
                 std::optional<std::span<const TokenId>> second = std::nullopt) const;
  // How many ids join() adds.
  int special_token_count(bool is_pair) const;

  // Always valid UTF-8. Ids that the tokenizer does not have decode to nothing.
  std::string decode(std::span<const TokenId> ids, DecodeOptions options) const;

  // The bytes that a token adds in the middle of a text, which may be part of a character.
  std::string token_bytes(TokenId id) const;

  // The token as the vocabulary spells it, such as "Ġthe" or "<0x0A>". Empty for an unknown id.
  std::string_view token_name(TokenId id) const;
  std::optional<TokenId> token_id(std::string_view name) const;

  bool is_special(TokenId id) const;

  // A token that is found in a text as a whole, before the text is split into words.
  struct Added {
    TokenId id;
    std::string_view spelling;
    bool has_other_spellings;  // whatever the normalizer makes the same
  };
  std::vector<Added> added_tokens() const;
  // Those that encode() finds in valid UTF-8, at a fraction of its cost.
  std::vector<TokenId> added_tokens_in(std::string_view text) const;

  // The tokens that end a reply, eos_token first. There may be none.
  std::span<const TokenId> end_token_ids() const;
  // The highest id plus one.
  int size() const;
  // The most memory that encode() takes for each byte of a text.
  uint64_t working_bytes_per_byte() const;

 private:
  friend class Detokenizer;
  struct Pipeline;
  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace tenon
