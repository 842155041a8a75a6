#pragma once

#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.h"

namespace tenon::grammar {

// A nondeterministic automaton over characters: a set of texts. Whatever adds states throws GrammarError
// beyond kMaxStates.
class Nfa {
 public:
  static constexpr int kMaxStates = 100'000;
  static constexpr int kStart = 0;
  static constexpr int kAccept = 1;
  static constexpr int kUnreachable = std::numeric_limits<int>::max();

  // An edge's label is the index of a set, or one of these, which read nothing.
  static constexpr int kEpsilon = -1;
  static constexpr int kAtBeginning = -2;
  static constexpr int kAtEnd = -3;

  struct Edge {
    int label = kEpsilon;
    int to = 0;
  };

  // Of no text.
  Nfa() : edges_(2) {}
  static Nfa of_literals(std::span<const std::string> texts);
  static Nfa of_any_text(int64_t least_length = 0);

  // The texts of a deterministic reader. step(state, character) gives the next state, or nothing.
  template <typename State, typename Step, typename Accepts>
  static Nfa of_reader(const State& start, std::string_view alphabet, const Step& step,
                       const Accepts& accepts);

  int add_state();
  void add_edge(int from, int label, int to) { edges_[from].push_back({label, to}); }
  void add_edge(int from, const CharSet& set, int to);

  int size() const { return static_cast<int>(edges_.size()); }
  std::span<const Edge> edges(int state) const { return edges_[state]; }
  const std::vector<CharSet>& sets() const { return sets_; }

  // The same texts, with no label but sets and kEpsilon. All that follows needs that.
  Nfa without_anchors() const;

  // For each state, the fewest characters that lead from it to kAccept.
  std::vector<int> shortest_ends() const;
  bool is_empty() const { return shortest_ends()[kStart] == kUnreachable; }
  bool accepts(std::string_view text) const;

  // Adds the states that kEpsilon leads to, and sorts them all.
  void close(std::vector<int>& states) const;

  // Each of its texts, followed by one of the other's.
  Nfa operator+(const Nfa& other) const;
  Nfa operator&(const Nfa& other) const;
  Nfa operator~() const;

 private:
  // Builds an automaton from all that `visit` reaches. It is called once for each key, with its state and a
  // function that gives any key's state.
  template <typename Key, typename Visit>
  static Nfa explore(const Key& start, const Visit& visit);

  std::vector<int> states_after(std::span<const int> states, char32_t character) const;

  std::vector<std::vector<Edge>> edges_;
  std::vector<CharSet> sets_;
  std::map<CharSet, int> labels_;
};

template <typename Key, typename Visit>
Nfa Nfa::explore(const Key& start, const Visit& visit) {
  Nfa nfa;
  std::map<Key, int> states{{start, kStart}};
  std::vector unvisited{states.begin()};
  const auto state_of = [&](const Key& key) {
    const auto [entry, is_new] = states.try_emplace(key);
    if (is_new) {
      entry->second = nfa.add_state();
      unvisited.push_back(entry);
    }
    return entry->second;
  };
  while (!unvisited.empty()) {
    const auto& [key, state] = *unvisited.back();
    unvisited.pop_back();
    visit(nfa, key, state, state_of);
  }
  return nfa;
}

template <typename State, typename Step, typename Accepts>
Nfa Nfa::of_reader(const State& start, std::string_view alphabet, const Step& step, const Accepts& accepts) {
  return explore(start, [&](Nfa& nfa, const State& key, int state, const auto& state_of) {
    if (accepts(key)) nfa.add_edge(state, kEpsilon, kAccept);
    std::map<int, CharSet> leading_to;
    for (const char character : alphabet) {
      if (const auto next = step(key, character)) {
        CharSet& set = leading_to[state_of(*next)];
        set = set | CharSet::of(character);
      }
    }
    for (const auto& [to, set] : leading_to) nfa.add_edge(state, set, to);
  });
}

}  // namespace tenon::grammar
