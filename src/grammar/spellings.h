#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "grammar/char_set.h"

namespace tenon::grammar {

// The bytes in which a set's characters can be written, as a small automaton. Sets share its nodes.
class Spellings {
 public:
  static constexpr int kSpelt = -1;

  // One node's edges may overlap.
  struct Edge {
    uint8_t first = 0;
    uint8_t last = 0;
    int to = kSpelt;

    auto operator<=>(const Edge&) const = default;
  };

  // The first node. In UTF-8, or as inside a JSON string, where \u is for what is not printable ASCII.
  int add(const CharSet& set, bool in_json);
  std::span<const Edge> edges(int node) const { return nodes_[node]; }

 private:
  // One byte of a spelling, which gives a digit of the code point.
  struct Place {
    uint8_t first = 0;  // the byte for zero, or its value as a hexadecimal digit
    char32_t radix = 1;
    bool is_hexadecimal = false;

    auto operator<=>(const Place&) const = default;
  };

  void add_edges(std::span<const Place> places, const CharSet& set, char32_t offset,
                 std::vector<Edge>& edges);
  int node_for(std::span<const Place> places, const CharSet& set);
  int node_with(const std::vector<Edge>& edges);

  std::vector<std::vector<Edge>> nodes_;
  std::map<std::vector<Edge>, int> by_edges_;
  std::map<std::pair<CharSet, bool>, int> first_nodes_;
  std::map<std::pair<std::vector<Place>, CharSet>, int> later_nodes_;
};

}  // namespace tenon::grammar
