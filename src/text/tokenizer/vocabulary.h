#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <array>
#include "base/token.h"
#include "text/tokenizer/tokenizer_file.h"

namespace tenon::tokenization {

// The tokens that stand for single bytes, by the byte.
using ByteIds = std::array<std::optional<TokenId>, 256>;

// The model's own tokens, by name and by id.
class Vocabulary {
 public:
  // `field` is where the entries came from, for messages. If it is a list, a name may come twice, and then
  // stands for its later id.
  Vocabulary(std::deque<VocabEntry> entries, const Field& field);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  std::optional<TokenId> find(std::string_view name) const;
  std::optional<std::string_view> name(TokenId id) const;

  // Those that are spelt like <0x0A>.
  ByteIds byte_ids() const;

  size_t longest_name() const { return longest_name_; }
  int count() const { return static_cast<int>(entries_.size()); }
  // More than count() where ids are left out.
  int id_limit() const { return static_cast<int>(by_id_.size()); }

 private:
  std::deque<VocabEntry> entries_;
  std::vector<const VocabEntry*> by_id_;
  boost::unordered_flat_map<std::string_view, TokenId, std::hash<std::string_view>> by_name_;
  size_t longest_name_ = 0;
};

}  // namespace tenon::tokenization
