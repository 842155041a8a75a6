#include "grammar/char_set.h"

#include <algorithm>

namespace tenon::grammar {

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range range : ranges) {
    if (!ranges_.empty() && range.first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    } else {
      ranges_.push_back(range);
    }
  }
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
  return found != ranges_.end() && found->first <= character;
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator&(const CharSet& other) const {
  CharSet common;
  for (auto a = ranges_.begin(), b = other.ranges_.begin(); a != ranges_.end() && b != other.ranges_.end();) {
    const Range overlap{std::max(a->first, b->first), std::min(a->last, b->last)};
    if (overlap.first <= overlap.last) common.ranges_.push_back(overlap);
    ++(a->last < b->last ? a : b);
  }
  return common;
}

CharSet CharSet::operator~() const {
  CharSet gaps;
  char32_t next = 0;
  for (const Range range : ranges_) {
    if (range.first > next) gaps.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.ranges_.push_back({next, ~char32_t{0}});
  return gaps & all();
}

}  // namespace tenon::grammar
