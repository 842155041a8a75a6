#include "text/tokenizer/vocabulary.h"

#include <fmt/core.h>
#include <algorithm>

namespace tenon::tokenization {
namespace {

// Sixteen times the largest vocabulary in use. A table has an entry for each id, so a damaged one is refused.
constexpr uint64_t kIdLimit = 1 << 22;

}  // namespace

Vocabulary::Vocabulary(std::deque<VocabEntry> entries, const Field& field) : entries_(std::move(entries)) {
  if (entries_.empty()) field.fail("must map tokens to their ids");
  by_id_.reserve(entries_.size());
  by_name_.reserve(entries_.size());
  for (const VocabEntry& entry : entries_) {
    if (entry.id >= kIdLimit) {
      field.fail(
          fmt::format("gives {} the id {}, and ids must be under {}", quote(entry.name), entry.id, kIdLimit));
    }
    if (entry.id >= by_id_.size()) by_id_.resize(entry.id + 1);
    if (const VocabEntry* other = by_id_[entry.id]) {
      field.fail(
          fmt::format("gives the id {} to both {} and {}", entry.id, quote(other->name), quote(entry.name)));
    }
    by_id_[entry.id] = &entry;
    longest_name_ = std::max(longest_name_, entry.name.size());
    if (!by_name_.insert_or_assign(std::string_view(entry.name), static_cast<TokenId>(entry.id)).second &&
        !field.is_array()) {
      field.fail(fmt::format("lists {} twice", quote(entry.name)));
    }
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? std::nullopt : std::optional(found->second);
}

ByteIds Vocabulary::byte_ids() const {
  ByteIds ids;
  for (size_t byte = 0; byte < ids.size(); ++byte) ids[byte] = find(fmt::format("<0x{:02X}>", byte));
  return ids;
}

std::optional<std::string_view> Vocabulary::name(TokenId id) const {
  if (id < 0 || id >= id_limit() || by_id_[id] == nullptr) return std::nullopt;
  return by_id_[id]->name;
}

}  // namespace tenon::tokenization
