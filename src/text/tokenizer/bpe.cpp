#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

constexpr int32_t kNone = -1;

uint64_t pack(uint32_t high, uint32_t low) { return (uint64_t{high} << 32) | low; }

}  // namespace

void Bpe::check_supported(const Field& model) {
  if (!model["merges"].is_array()) model["merges"].fail("must be a list");
  if (model["dropout"].present() && model["dropout"].number() != 0) model["dropout"].unsupported("null, 0");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].string_or("").empty()) model[key].unsupported("null, \"\"");
  }
}

Bpe::Bpe(const Field& model, const Vocabulary& vocabulary,
         const std::optional<std::deque<MergeEntry>>& merges, bool byte_level)
    : vocabulary_(vocabulary),
      fuse_unknown_(model["fuse_unk"].boolean_or(false)),
      ignore_merges_(model["ignore_merges"].boolean_or(false)),
      merges_by_id_(!merges) {
  if (merges) read_merges(*merges, model["merges"]);
  for (char32_t code = 0; code < character_ids_.size(); ++code) {
    std::string name;
    append_character(code, name);
    character_ids_[code] = vocabulary.find(name);
  }
  if (model["byte_fallback"].boolean_or(false)) byte_ids_ = vocabulary.byte_ids();
  if (const Field unknown = model["unk_token"]; unknown.present()) {
    unknown_id_ = vocabulary.find(unknown.string());
    const auto has_byte = [&](char32_t code) { return character_ids_[code].has_value(); };
    const bool never_needed = (byte_level && std::ranges::all_of(kCharacterOfByte, has_byte)) ||
                              std::ranges::count(byte_ids_, std::optional<TokenId>()) == 0;
    if (!unknown_id_ && !never_needed) {
      unknown.fail(fmt::format("is {}, which is not in the vocabulary", quote(unknown.string())));
    }
  }
}

void Bpe::read_merges(const std::deque<MergeEntry>& merges, const Field& field) {
  merges_.reserve(merges.size());
  uint32_t rank = 0;
  const auto id_of = [&](std::string_view name) {
    const std::optional<TokenId> id = vocabulary_.find(name);
    if (!id)
      field.fail(fmt::format("needs {} at position {}, which is not in the vocabulary", quote(name), rank));
    return *id;
  };
  for (const MergeEntry& entry : merges) {
    const std::string_view joined = entry.joined;
    const TokenId left = id_of(joined.substr(0, entry.left_size));
    const TokenId right = id_of(joined.substr(entry.left_size));
    merges_[pack(left, right)] = {rank, id_of(joined)};
    ++rank;
  }
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const {
  if (ignore_merges_) {
    if (const auto id = vocabulary_.find(word)) return ids.push_back(*id);
  }
  if (word.size() >= std::numeric_limits<int32_t>::max()) {
    throw RequestError("prompt", "a word of {} bytes is too long to tokenize", word.size());
  }
  spell(word, scratch.symbols);
  if (scratch.symbols.empty()) return;
  merge(word, scratch);
  for (int32_t at = 0; at != kNone; at = scratch.symbols[at].next) ids.push_back(scratch.symbols[at].id);
}

// One symbol for each character; failing that, for each of its bytes; failing that, the unknown token or
// none.
void Bpe::spell(std::string_view word, std::vector<Symbol>& symbols) const {
  symbols.clear();
  uint32_t begin = 0;
  const auto add = [&](TokenId id) {
    const auto at = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, at - 1, at + 1, begin, {}});
  };
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  bool unknown_waits = false;
  while (begin < word.size()) {
    const auto [code, size] = first_character(word.substr(begin));
    const std::string_view character = word.substr(begin, size);
    if (const auto id = code < character_ids_.size() ? character_ids_[code] : vocabulary_.find(character)) {
      if (std::exchange(unknown_waits, false)) add(*unknown_id_);
      add(*id);
    } else if (std::ranges::all_of(character, [&](char byte) { return byte_id(byte).has_value(); })) {
      // The tokenizers package lets these bytes overtake a waiting unknown token.
      for (const char byte : character) add(*byte_id(byte));
    } else if (unknown_id_) {
      if (unknown_waits && !fuse_unknown_) add(*unknown_id_);
      unknown_waits = true;
    }
    begin += static_cast<uint32_t>(size);
  }
  if (unknown_waits) add(*unknown_id_);
  if (!symbols.empty()) symbols.back().next = kNone;
}

std::optional<Bpe::Merge> Bpe::merge_with_next(std::string_view word, const std::vector<Symbol>& symbols,
                                               int32_t at) const {
  const Symbol& left = symbols[at];
  if (left.next == kNone) return std::nullopt;
  const Symbol& right = symbols[left.next];
  if (merges_by_id_) {
    const size_t end = right.next == kNone ? word.size() : symbols[right.next].begin;
    const std::optional<TokenId> id = vocabulary_.find(word.substr(left.begin, end - left.begin));
    return id ? std::optional(Merge{static_cast<uint32_t>(*id), *id}) : std::nullopt;
  }
  const auto found = merges_.find(pack(left.id, right.id));
  return found == merges_.end() ? std::nullopt : std::optional(found->second);
}

// Applies the merge of lowest rank, leftmost first, until none is left. The queue holds (rank, position), and
// an entry is stale once the symbol there has another merge.
void Bpe::merge(std::string_view word, Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  std::vector<uint64_t>& queue = scratch.queue;
  const auto consider = [&](int32_t at) {
    const std::optional<Merge> found = merge_with_next(word, symbols, at);
    symbols[at].with_next = found.value_or(Merge());
    if (!found) return;
    queue.push_back(pack(found->rank, at));
    std::ranges::push_heap(queue, std::greater());
  };

  for (int32_t at = 0; at < std::ssize(symbols); ++at) consider(at);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    const auto at = static_cast<int32_t>(queue.back());
    queue.pop_back();
    Symbol& left = symbols[at];
    if (left.with_next.rank != rank) continue;

    Symbol& right = symbols[left.next];
    right.with_next = {};
    left.id = left.with_next.result;
    left.next = right.next;
    if (left.next != kNone) symbols[left.next].previous = at;
    consider(at);
    if (left.previous != kNone) consider(left.previous);
  }
}

}  // namespace tenon::tokenization
