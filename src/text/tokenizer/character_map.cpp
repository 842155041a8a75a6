#include "text/tokenizer/character_map.h"

#include <utf8proc.h>

#include <cstring>
#include "text/tokenizer/base64.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

// A unit with this bit holds a replacement's offset. Any other is a node, whose low byte is its label.
constexpr uint32_t kValueBit = 1U << 31;
constexpr uint32_t kHasValueBit = 1U << 8;
constexpr size_t kLongestWholeCluster = 5;

uint32_t children_offset(uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) >> 6); }

size_t first_cluster_size(std::string_view text) {
  auto [code, size] = first_character(text);
  utf8proc_int32_t state = 0;
  while (size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(code),
                                         static_cast<utf8proc_int32_t>(next.code), &state))
      break;
    code = next.code;
    size += next.size;
  }
  return size;
}

}  // namespace

CharacterMap::CharacterMap(const Field& field) {
  const auto expect = [&](bool holds) {
    if (!holds) field.fail("is not the base64 of SentencePiece's rules");
  };
  const std::string bytes = decode_base64(field.string());
  uint32_t trie_bytes = 0;
  expect(bytes.size() >= sizeof trie_bytes);
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  expect(trie_bytes > 0 && trie_bytes % sizeof(uint32_t) == 0 &&
         trie_bytes <= bytes.size() - sizeof trie_bytes);
  units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
  replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
  expect(valid_prefix_size(replacements_) == replacements_.size());
  for (const uint32_t unit : units_) {
    const size_t offset = unit ^ kValueBit;
    expect((unit & kValueBit) == 0 ||
           (offset < replacements_.size() && !is_continuation(replacements_[offset])));
  }
  for (uint8_t byte = ' '; byte < 0x80; ++byte) kept_[byte] = !find(std::string(1, static_cast<char>(byte)));
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  size_t at = children_offset(units_.front());
  for (const uint8_t byte : text) {
    at ^= byte;
    if (byte == 0 || at >= units_.size() || (units_[at] & (kValueBit | 0xFF)) != byte) break;
    const uint32_t unit = units_[at];
    at ^= children_offset(unit);
    if ((unit & kHasValueBit) != 0 && at < units_.size() && (units_[at] & kValueBit) != 0) {
      return replacements_.c_str() + (units_[at] ^ kValueBit);
    }
  }
  return std::nullopt;
}

void CharacterMap::append_cluster(std::string_view cluster, std::string& out) const {
  if (const auto whole = cluster.size() <= kLongestWholeCluster ? find(cluster) : std::nullopt) {
    out += *whole;
    return;
  }
  while (!cluster.empty()) {
    const std::string_view character = cluster.substr(0, first_character(cluster).size);
    out += find(character).value_or(character);
    cluster.remove_prefix(character.size());
  }
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    // A printable ASCII character is a cluster of its own when another ASCII character follows it.
    size_t size = 0;
    while (size + 1 < text.size() && kept_[static_cast<uint8_t>(text[size])] && is_ascii(text[size + 1]))
      ++size;
    out += text.substr(0, size);
    text.remove_prefix(size);
    size = first_cluster_size(text);
    append_cluster(text.substr(0, size), out);
    text.remove_prefix(size);
  }
  return out;
}

}  // namespace tenon::tokenization
