#include "grammar/token_trie.h"

#include <algorithm>

#include "base/range.h"

namespace tenon::grammar {

TokenTrie::TokenTrie(const Tokenizer& tokenizer, int logits)
    : bytes_(logits), text_tokens_(ceil_div(logits, kMaskBits)) {
  std::vector<TokenId> sorted;
  for (TokenId token = 0; token < std::min(logits, tokenizer.size()); ++token) {
    bytes_[token] = tokenizer.is_special(token) ? tokenizer.token_name(token) : tokenizer.token_bytes(token);
    longest_token_ = std::max(longest_token_, static_cast<int>(bytes_[token].size()));
    if (!tokenizer.is_special(token) && !bytes_[token].empty())
      allow(text_tokens_, sorted.emplace_back(token));
  }
  std::ranges::sort(sorted, {}, [&](TokenId token) -> const std::string& { return bytes_[token]; });

  std::vector<int> path;
  const auto leave_below = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = static_cast<int>(nodes_.size());
  };
  std::string_view before;
  for (const TokenId token : sorted) {
    const std::string_view text = bytes_[token];
    // Of two tokens with the same bytes, each gets a last node of its own.
    leave_below(std::min<size_t>(std::ranges::mismatch(text, before).in1 - text.begin(), text.size() - 1));
    while (path.size() < text.size()) {
      nodes_.push_back(
          {.depth = static_cast<uint16_t>(path.size()), .byte = static_cast<uint8_t>(text[path.size()])});
      path.push_back(static_cast<int>(nodes_.size()) - 1);
    }
    nodes_.back().token = token;
    before = text;
  }
  leave_below(0);
}

Mask TokenTrie::tokens_after(Automaton& automaton, Automaton::State state) const {
  Mask mask(text_tokens_.size());
  std::vector<Automaton::State> path(longest_token_ + 1, state);
  for (int index = 0; index < std::ssize(nodes_);) {
    const Node node = nodes_[index];
    path[node.depth + 1] = automaton.next(path[node.depth], node.byte);
    if (path[node.depth + 1] == Automaton::kDead) {
      index = node.end;
      continue;
    }
    if (node.token >= 0) allow(mask, node.token);
    ++index;
  }
  return mask;
}

void TokenTrie::allow_all_but_text(Mask& mask) const {
  for (size_t word = 0; word < mask.size(); ++word) mask[word] |= ~text_tokens_[word];
  if (size() % kMaskBits != 0) mask.back() &= (1U << (size() % kMaskBits)) - 1;
}

}  // namespace tenon::grammar
