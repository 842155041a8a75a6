#pragma once

#include <compare>
#include <initializer_list>
#include <vector>

namespace tenon::grammar {

// A set of code points, as sorted ranges with gaps between them.
class CharSet {
 public:
  struct Range {
    char32_t first = 0;
    char32_t last = 0;

    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector(ranges)) {}
  // They may overlap, and be in any order.
  explicit CharSet(std::vector<Range> ranges);

  static CharSet of(char32_t character) { return {{character, character}}; }
  // Every character that text can hold, which surrogates are not.
  static CharSet all() { return {{0, 0xD7FF}, {0xE000, 0x10FFFF}}; }

  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const;
  // Within all().
  CharSet operator~() const;
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace tenon::grammar
