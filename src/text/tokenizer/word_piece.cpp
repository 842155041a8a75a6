#include "text/tokenizer/word_piece.h"

#include <fmt/core.h>
#include <algorithm>
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

TokenId read_unknown_id(const Field& field, const Vocabulary& vocabulary) {
  const std::optional<TokenId> id = vocabulary.find(field.string());
  if (!id) field.fail(fmt::format("is {}, which is not in the vocabulary", quote(field.string())));
  return *id;
}

}  // namespace

WordPiece::WordPiece(const Field& model, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      prefix_(model["continuing_subword_prefix"].string()),
      most_characters_(model["max_input_chars_per_word"].integer()),
      unknown_id_(read_unknown_id(model["unk_token"], vocabulary)) {}

void WordPiece::encode(std::string_view word, Scratch& name, std::vector<TokenId>& ids) const {
  const size_t before = ids.size();
  const bool too_long = std::ssize(word) > most_characters_ &&
                        std::ssize(word) - std::ranges::count_if(word, is_continuation) > most_characters_;
  if (!too_long && append_pieces(word, name, ids)) return;
  ids.resize(before);
  ids.push_back(unknown_id_);
}

bool WordPiece::append_pieces(std::string_view word, std::string& name, std::vector<TokenId>& ids) const {
  for (std::string_view prefix; !word.empty(); prefix = prefix_) {
    size_t size = std::min(word.size(), vocabulary_.longest_name());
    std::string_view longest = word.substr(0, size);
    if (!prefix.empty()) longest = name.assign(prefix).append(longest);
    for (;; --size) {
      if (size == 0) return false;
      if (size < word.size() && is_continuation(word[size])) continue;
      if (const auto id = vocabulary_.find(longest.substr(0, prefix.size() + size))) {
        ids.push_back(*id);
        break;
      }
    }
    word.remove_prefix(size);
  }
  return true;
}

}  // namespace tenon::tokenization
