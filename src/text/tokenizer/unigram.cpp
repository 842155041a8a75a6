#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

// SentencePiece's distance from the lowest score to that of an unknown character.
constexpr double kUnknownPenalty = 10;
constexpr size_t kFilterBitsPerToken = 16;
// Stands for an unknown character until the search is over.
constexpr TokenId kNoToken = -1;

// The hash of a text that grows by a byte at a time.
class RunningHash {
 public:
  void add(char byte) { value_ = (value_ + static_cast<uint8_t>(byte) + 1) * 0x9E3779B97F4A7C15; }
  // `slots` is a power of two.
  size_t slot(size_t slots) const { return (value_ >> 32) & (slots - 1); }

 private:
  uint64_t value_ = 0;
};

}  // namespace

Unigram::Unigram(const Field& model, const Vocabulary& vocabulary, std::vector<double> scores)
    : vocabulary_(vocabulary),
      scores_(std::move(scores)),
      unknown_score_(std::ranges::min(scores_) - kUnknownPenalty),
      byte_ids_(model["byte_fallback"].boolean_or(false) ? vocabulary.byte_ids() : ByteIds()),
      may_be_token_(std::bit_ceil(scores_.size() * kFilterBitsPerToken)),
      may_go_on_(may_be_token_.size()) {
  if (const Field id = model["unk_id"]; id.present()) unknown_id_ = id.count(0, vocabulary.id_limit() - 1);
  const size_t slots = may_be_token_.size();
  for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
    const std::string_view name = vocabulary.name(id).value_or("");
    RunningHash hash;
    for (size_t at = 0; at < name.size(); ++at) {
      if (at > 0 && !is_continuation(name[at])) may_go_on_[hash.slot(slots)] = true;
      hash.add(name[at]);
    }
    may_be_token_[hash.slot(slots)] = true;
  }
}

// Viterbi's search. Of two ways with one score, that with the longer last token stays.
void Unigram::find_endings(std::string_view word, std::vector<Ending>& endings) const {
  endings.assign(word.size() + 1, {});
  const size_t slots = may_be_token_.size();
  for (size_t begin = 0; begin < word.size();) {
    const auto offer = [&](TokenId id, double score, size_t size) {
      Ending& best = endings[begin + size];
      score += endings[begin].score;
      if (best.size == 0 || score > best.score) best = {score, id, static_cast<uint32_t>(size)};
    };
    const std::string_view rest = word.substr(begin);
    const size_t character = first_character(rest).size;
    bool is_known = false;
    RunningHash hash;
    for (size_t size = 1; size <= std::min(rest.size(), vocabulary_.longest_name()); ++size) {
      hash.add(rest[size - 1]);
      if (size < rest.size() && is_continuation(rest[size])) continue;
      const size_t slot = hash.slot(slots);
      if (const auto id = may_be_token_[slot] ? vocabulary_.find(rest.substr(0, size)) : std::nullopt) {
        offer(*id, scores_[*id], size);
        is_known |= size == character;
      }
      if (!may_go_on_[slot]) break;
    }
    if (!is_known) offer(unknown_id_.value_or(kNoToken), unknown_score_, character);
    begin += character;
  }
}

void Unigram::encode(std::string_view word, Scratch& endings, std::vector<TokenId>& ids) const {
  find_endings(word, endings);
  const auto first = std::ssize(ids);
  const TokenId unknown = unknown_id_.value_or(kNoToken);
  for (size_t at = word.size(); at > 0;) {
    const size_t end = at;
    while (at > 0 && endings[at].id == unknown) at -= endings[at].size;
    if (at < end) {
      append_unknown_reversed(word.substr(at, end - at), ids);
    } else {
      ids.push_back(endings[at].id);
      at -= endings[at].size;
    }
  }
  std::reverse(ids.begin() + first, ids.end());
}

// A run of unknown characters is one token, unless its bytes have tokens.
void Unigram::append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const {
  if (!unknown_id_) {
    throw RequestError("prompt", "the tokenizer has no token for {}, and no unknown token", quote(text));
  }
  if (const auto id = vocabulary_.find(text)) return ids.push_back(*id);
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  if (!std::ranges::all_of(text, [&](char byte) { return byte_id(byte).has_value(); }))
    return ids.push_back(*unknown_id_);
  for (auto byte = text.rbegin(); byte != text.rend(); ++byte) ids.push_back(*byte_id(*byte));
}

}  // namespace tenon::tokenization
