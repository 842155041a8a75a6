#include "grammar/nfa.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_set.hpp>
#include <deque>
#include <set>

#include "grammar/source.h"
#include "text/tokenizer/utf8.h"

namespace tenon::grammar {
namespace {

char32_t take_character(std::string_view& text) {
  const auto [code, size] = tokenization::first_character(text);
  text.remove_prefix(size);
  return code;
}

}  // namespace

Nfa Nfa::of_literals(std::span<const std::string> texts) {
  Nfa trie;
  std::map<std::pair<int, char32_t>, int> children;
  for (std::string_view rest : texts) {
    int state = kStart;
    while (!rest.empty()) {
      const char32_t character = take_character(rest);
      const auto [child, is_new] = children.try_emplace({state, character});
      // Literals are bounded by their source, and so need no limit of their own.
      if (is_new) {
        child->second = trie.size();
        trie.edges_.emplace_back();
        trie.add_edge(state, CharSet::of(character), child->second);
      }
      state = child->second;
    }
    trie.add_edge(state, kEpsilon, kAccept);
  }
  return trie;
}

Nfa Nfa::of_any_text(int64_t least_length) {
  Nfa nfa;
  int state = kStart;
  for (; least_length > 0; --least_length) {
    const int next = nfa.add_state();
    nfa.add_edge(std::exchange(state, next), CharSet::all(), next);
  }
  nfa.add_edge(state, CharSet::all(), state);
  nfa.add_edge(state, kEpsilon, kAccept);
  return nfa;
}

int Nfa::add_state() {
  if (size() >= kMaxStates) {
    throw GrammarError("it needs an automaton of over {} states. Use smaller counts", kMaxStates);
  }
  edges_.emplace_back();
  return size() - 1;
}

void Nfa::add_edge(int from, const CharSet& set, int to) {
  if (set.empty()) return;
  const auto [label, is_new] = labels_.try_emplace(set, static_cast<int>(sets_.size()));
  if (is_new) sets_.push_back(set);
  add_edge(from, label->second, to);
}

Nfa Nfa::without_anchors() const {
  struct Place {
    int state = kStart;
    bool has_begun = false;
    bool has_ended = false;

    auto operator<=>(const Place&) const = default;
  };
  return explore(Place{}, [&](Nfa& nfa, const Place& place, int state, const auto& state_of) {
    if (place.state == kAccept) nfa.add_edge(state, kEpsilon, kAccept);
    for (const auto [label, to] : edges(place.state)) {
      if (label >= 0) {
        if (!place.has_ended) nfa.add_edge(state, sets_[label], state_of({to, true}));
      } else if (label != kAtBeginning || !place.has_begun) {
        nfa.add_edge(state, kEpsilon, state_of({to, place.has_begun, place.has_ended || label == kAtEnd}));
      }
    }
  });
}

std::vector<int> Nfa::shortest_ends() const {
  std::vector<std::vector<Edge>> backwards(size());
  for (int state = 0; state < size(); ++state) {
    for (const auto [label, to] : edges(state)) backwards[to].push_back({label, state});
  }
  std::vector<int> lengths(size(), kUnreachable);
  lengths[kAccept] = 0;
  for (std::deque queue{kAccept}; !queue.empty();) {
    const int state = queue.front();
    queue.pop_front();
    for (const auto [label, from] : backwards[state]) {
      const int length = lengths[state] + (label == kEpsilon ? 0 : 1);
      if (length >= lengths[from]) continue;
      lengths[from] = length;
      queue.insert(label == kEpsilon ? queue.begin() : queue.end(), from);
    }
  }
  return lengths;
}

void Nfa::close(std::vector<int>& states) const {
  boost::unordered_flat_set<int> seen;
  std::erase_if(states, [&](int state) { return !seen.insert(state).second; });
  for (size_t next = 0; next < states.size(); ++next) {
    for (const auto [label, to] : edges(states[next])) {
      if (label == kEpsilon && seen.insert(to).second) states.push_back(to);
    }
  }
  std::ranges::sort(states);
}

std::vector<int> Nfa::states_after(std::span<const int> states, char32_t character) const {
  std::vector<int> after;
  for (const int state : states) {
    for (const auto [label, to] : edges(state)) {
      if (label >= 0 && sets_[label].contains(character)) after.push_back(to);
    }
  }
  close(after);
  return after;
}

bool Nfa::accepts(std::string_view text) const {
  std::vector states{kStart};
  close(states);
  while (!text.empty()) states = states_after(states, take_character(text));
  return std::ranges::binary_search(states, kAccept);
}

Nfa Nfa::operator+(const Nfa& other) const {
  using Place = std::pair<bool, int>;  // whether it is in the other, and its state
  return explore(Place(false, kStart), [&](Nfa& nfa, const Place& place, int state, const auto& state_of) {
    const auto [is_second, own] = place;
    const Nfa& part = is_second ? other : *this;
    if (own == kAccept) nfa.add_edge(state, kEpsilon, is_second ? kAccept : state_of({true, kStart}));
    for (const auto [label, to] : part.edges(own)) {
      if (label == kEpsilon) {
        nfa.add_edge(state, kEpsilon, state_of({is_second, to}));
      } else {
        nfa.add_edge(state, part.sets_[label], state_of({is_second, to}));
      }
    }
  });
}

Nfa Nfa::operator&(const Nfa& other) const {
  using Pair = std::pair<int, int>;
  return explore(Pair(kStart, kStart), [&](Nfa& nfa, const Pair& pair, int state, const auto& state_of) {
    if (pair == Pair(kAccept, kAccept)) nfa.add_edge(state, kEpsilon, kAccept);
    for (const Edge theirs : other.edges(pair.second)) {
      if (theirs.label == kEpsilon) nfa.add_edge(state, kEpsilon, state_of({pair.first, theirs.to}));
    }
    for (const Edge ours : edges(pair.first)) {
      if (ours.label == kEpsilon) {
        nfa.add_edge(state, kEpsilon, state_of({ours.to, pair.second}));
        continue;
      }
      for (const Edge theirs : other.edges(pair.second)) {
        const CharSet common = theirs.label >= 0 ? sets_[ours.label] & other.sets_[theirs.label] : CharSet();
        if (!common.empty()) nfa.add_edge(state, common, state_of({ours.to, theirs.to}));
      }
    }
  });
}

// By the subset construction.
Nfa Nfa::operator~() const {
  using Subset = std::vector<int>;
  Subset start{kStart};
  close(start);
  return explore(start, [&](Nfa& nfa, const Subset& subset, int state, const auto& state_of) {
    if (!std::ranges::binary_search(subset, kAccept)) nfa.add_edge(state, kEpsilon, kAccept);
    std::set<char32_t> borders{0, CharSet::all().ranges().back().last + 1};
    for (const int member : subset) {
      for (const Edge edge : edges(member)) {
        if (edge.label < 0) continue;
        for (const auto [first, last] : sets_[edge.label].ranges()) borders.insert({first, last + 1});
      }
    }
    std::map<int, std::vector<CharSet::Range>> leading_to;
    for (auto border = borders.begin(); std::next(border) != borders.end(); ++border)
      leading_to[state_of(states_after(subset, *border))].push_back({*border, *std::next(border) - 1});
    for (const auto& [to, ranges] : leading_to) nfa.add_edge(state, CharSet(ranges) & CharSet::all(), to);
  });
}

}  // namespace tenon::grammar
