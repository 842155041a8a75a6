#include "grammar/spellings.h"

#include <algorithm>
#include <string_view>

namespace tenon::grammar {
namespace {

// The part of a set in `count` code points from `first` on, counted from there.
CharSet window(const CharSet& set, char32_t first, char32_t count) {
  std::vector ranges = (set & CharSet{{first, first + count - 1}}).ranges();
  for (CharSet::Range& range : ranges) range = {range.first - first, range.last - first};
  return CharSet(std::move(ranges));
}

}  // namespace

int Spellings::add(const CharSet& set, bool in_json) {
  if (const auto known = first_nodes_.find({set, in_json}); known != first_nodes_.end()) return known->second;
  std::vector<Edge> edges;
  const auto spell = [&](const CharSet& those, char32_t offset, std::initializer_list<Place> places) {
    add_edges(places, set & those, offset, edges);
  };
  constexpr Place kFollowing{0x80, 64};
  spell(in_json ? CharSet{{' ', '!'}, {'#', '['}, {']', 0x7F}} : CharSet{{0, 0x7F}}, 0, {{0, 0x80}});
  spell({{0x80, 0x7FF}}, 0, {{0xC0, 32}, kFollowing});
  spell({{0x800, 0xFFFF}}, 0, {{0xE0, 16}, kFollowing, kFollowing});
  spell({{0x10000, 0x10FFFF}}, 0, {{0xF0, 5}, kFollowing, kFollowing, kFollowing});
  if (in_json) {
    constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    for (size_t i = 0; i < kEscaped.size(); ++i)
      spell(CharSet::of(kEscaped[i]), kEscaped[i], {{'\\'}, {static_cast<uint8_t>(kLetters[i])}});
    constexpr Place kDigit{0, 16, true};
    constexpr Place kD{0xD, 1, true};
    spell({{0, 0x1F}, {0x7F, 0xFFFF}}, 0, {{'\\'}, {'u'}, kDigit, kDigit, kDigit, kDigit});
    spell({{0x10000, 0x10FFFF}}, 0x10000,
          {{'\\'},
           {'u'},
           kD,
           {0x8, 4, true},
           kDigit,
           kDigit,
           {'\\'},
           {'u'},
           kD,
           {0xC, 4, true},
           kDigit,
           kDigit});
  }
  return first_nodes_[{set, in_json}] = node_with(edges);
}

void Spellings::add_edges(std::span<const Place> places, const CharSet& set, char32_t offset,
                          std::vector<Edge>& edges) {
  if (set.empty()) return;
  char32_t worth = 1;
  for (const Place& place : places.subspan(1)) worth *= place.radix;
  const auto add = [&](char32_t byte, int to) {
    const auto narrow = static_cast<uint8_t>(byte);
    if (!edges.empty() && edges.back().to == to && edges.back().last + 1 == narrow) {
      edges.back().last = narrow;
    } else {
      edges.push_back({narrow, narrow, to});
    }
  };
  const char32_t last = (set.ranges().back().last - offset) / worth;
  for (char32_t digit = (set.ranges().front().first - offset) / worth; digit <= last; ++digit) {
    const CharSet rest = window(set, offset + digit * worth, worth);
    if (rest.empty()) continue;
    const int to = node_for(places.subspan(1), rest);
    const char32_t value = places.front().first + digit;
    if (!places.front().is_hexadecimal) {
      add(value, to);
    } else if (value < 10) {
      add('0' + value, to);
    } else {
      for (const char32_t ten : {U'a', U'A'}) add(ten + value - 10, to);
    }
  }
}

int Spellings::node_for(std::span<const Place> places, const CharSet& set) {
  if (places.empty()) return kSpelt;
  const std::pair key(std::vector(places.begin(), places.end()), set);
  if (const auto known = later_nodes_.find(key); known != later_nodes_.end()) return known->second;
  std::vector<Edge> edges;
  add_edges(places, set, 0, edges);
  return later_nodes_[key] = node_with(edges);
}

int Spellings::node_with(const std::vector<Edge>& edges) {
  const auto [entry, is_new] = by_edges_.try_emplace(edges, static_cast<int>(nodes_.size()));
  if (is_new) nodes_.push_back(edges);
  return entry->second;
}

}  // namespace tenon::grammar
