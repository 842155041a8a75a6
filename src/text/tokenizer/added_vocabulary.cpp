#include "text/tokenizer/added_vocabulary.h"

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

uint64_t edge(uint32_t node, char byte) { return (uint64_t{node} << 8) | static_cast<uint8_t>(byte); }

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)).code)) ||
         (end < text.size() && is_word_character(first_character(text.substr(end)).code));
}

size_t skip_space_back(std::string_view text, size_t at, size_t limit) {
  return at > limit ? limit + without_trailing_space(text.substr(limit, at - limit)).size() : limit;
}

size_t skip_space(std::string_view text, size_t at) {
  return text.size() - without_leading_space(text.substr(at)).size();
}

}  // namespace

void AddedVocabulary::Trie::insert(std::string_view name, uint32_t entry) {
  if (name.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(name.front()));
  uint32_t node = 0;
  for (const char byte : name) {
    const auto [child, is_new] =
        children_.try_emplace(edge(node, byte), static_cast<uint32_t>(entries_.size()));
    if (is_new) entries_.emplace_back();
    node = child->second;
  }
  if (!entries_[node]) entries_[node] = entry;
}

std::optional<uint32_t> AddedVocabulary::Trie::longest_prefix(std::string_view text) const {
  std::optional<uint32_t> longest;
  if (!first_bytes_[static_cast<uint8_t>(text.front())]) return longest;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find(edge(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (entries_[node]) longest = entries_[node];
  }
  return longest;
}

AddedVocabulary::AddedVocabulary(std::span<const AddedToken> tokens, const Vocabulary& vocabulary,
                                 const Normalizer& normalizer) {
  for (const AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    const auto [known, is_new] =
        by_content_.try_emplace(token.content, static_cast<uint32_t>(entries_.size()));
    if (is_new) {
      const TokenId id = vocabulary.find(token.content).value_or(std::max(id_limit_, vocabulary.count()));
      id_limit_ = std::max(id_limit_, id + 1);
      by_id_[id] = known->second;
      entries_.push_back({token, id, {}});
    } else {
      AddedToken& earlier = entries_[known->second].token;
      const bool special = earlier.special || token.special;
      earlier = token;
      earlier.special = special;
    }
  }
  for (uint32_t index = 0; index < entries_.size(); ++index) {
    Entry& entry = entries_[index];
    entry.name = entry.token.normalized ? normalizer.apply(entry.token.content) : entry.token.content;
    (entry.token.normalized ? normalized_ : raw_).insert(entry.name, index);
  }
}

const AddedVocabulary::Entry* AddedVocabulary::find(TokenId id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &entries_[found->second];
}

const AddedVocabulary::Entry* AddedVocabulary::find(std::string_view content) const {
  const auto found = by_content_.find(std::string(content));
  return found == by_content_.end() ? nullptr : &entries_[found->second];
}

void AddedVocabulary::split(Piece piece, bool normalized, std::vector<TokenId>& ids,
                            const PreTokenizer::Sink& gaps) const {
  const Trie& trie = normalized ? normalized_ : raw_;
  const std::string_view text = piece.text;
  size_t done = 0;
  const auto gap_until = [&](size_t end) {
    if (end > done) gaps({text.substr(done, end - done), piece.starts_input && done == 0});
  };
  // Tokens made of white space are still found in space that rstrip took in. Remembering where that space
  // ends keeps a long run of them linear.
  size_t space_end = 0;
  for (size_t at = 0; at < text.size();) {
    const std::optional<uint32_t> index = trie.longest_prefix(text.substr(at));
    if (!index) {
      ++at;
      continue;
    }
    const Entry& entry = entries_[*index];
    size_t begin = at;
    at += entry.name.size();
    size_t end = at;
    if (entry.token.single_word && touches_word(text, begin, end)) continue;
    if (entry.token.lstrip) begin = skip_space_back(text, begin, done);
    if (entry.token.rstrip) end = space_end = skip_space(text, std::max(end, space_end));
    gap_until(begin);
    if (begin < end) ids.push_back(entry.id);
    done = end;
  }
  gap_until(text.size());
}

}  // namespace tenon::tokenization
