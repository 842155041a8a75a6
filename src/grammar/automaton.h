#pragma once

#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/language.h"

namespace tenon::grammar {

// A deterministic automaton over the bytes of a language, whose states are made when they are first reached.
//
// A state is a stack with a level for each open array and object. A level has every shape that its value may
// still turn out to have, so unions inside unions add to its size and do not multiply it.
class Automaton {
 public:
  using State = int;
  // A state written out, which any automaton of the language can take up.
  using Saved = std::vector<int>;

  static constexpr State kDead = 0;
  static constexpr State kUnknown = -1;

  // `language` must outlive it.
  explicit Automaton(const Language& language);

  State start() { return enter_passage(0); }

  State known_next(State state, uint8_t byte) const { return table_[nodes_[state].row + byte]; }
  State next(State state, uint8_t byte) {
    const State known = known_next(state, byte);
    return known != kUnknown ? known : add_transition(state, byte);
  }

  bool may_end(State state);
  bool takes_any_text(State state) const { return nodes_[state].phase == Phase::kAnyText; }
  // What is left of a state if a marker is to come next.
  State only_markers(State state);

  // A state from which the same `bytes` bytes can follow, and which forgets how long a string has become.
  State alike_for(State state, int bytes);

  void save(State state, Saved& saved) const;
  State restore(std::span<const int> saved) { return take_state(saved); }

 private:
  enum class Phase : uint8_t {
    kNowhere,
    kEither,  // an item for each of several states
    // An item has an exit, and how much of its marker has been written. The first item has only the passage.
    kPassage,
    kAnyText,
    kBeforeValue,
    // An item has a state of its shape's NFA, how many more characters it may have, and within a character
    // the node of its spelling.
    kInText,
    // An item has the index of the member that was begun last, and how many members have been.
    kOpened,
    kAfterKey,
    kAfterMember,
    // These are only ever below another level.
    kInKey,
    kInMember,
    kInExit,  // its item has the passage that follows
  };

  struct Item {
    int shape = 0;
    int index = 0;
    int count = 0;
    int spelling = Spellings::kSpelt;

    auto operator<=>(const Item&) const = default;
    friend size_t hash_value(const Item& item) {
      return boost::hash_value(std::tie(item.shape, item.index, item.count, item.spelling));
    }
  };
  using Items = std::vector<Item>;

  struct Node {
    Phase phase = Phase::kNowhere;
    int spaces = 0;  // that may still come, or kOneSpace
    int items = 0;
    State below = kDead;
    int depth = 0;
    int row = 0;  // in table_, whose first is all kUnknown
  };

  State state_of(Phase phase, Items items, State below = kDead, int spaces = 0);
  State state_of(Node node);
  State either(const std::vector<State>& states);
  State take_state(std::span<const int>& saved);
  const Items& items_of(const Node& node) const { return *item_lists_[node.items]; }
  const Language::Shape& shape_of(const Item& item) const { return language_.shapes[item.shape]; }

  State add_transition(State state, uint8_t byte);
  State find_next(Node node, uint8_t byte);

  State enter_passage(int passage);
  State next_in_passage(const Node& node, uint8_t byte);

  State expect(const std::vector<ValueId>& values, State below, int spaces);
  State begin_value(const Node& node, uint8_t byte);
  State end_value(const Items& finished, State below);

  State in_text(const Items& items, State below);
  State next_in_text(const Node& node, uint8_t byte);
  State end_text(const Node& node);

  State next_between_members(const Node& node, uint8_t byte);
  State begin_member(const Node& node, int spaces);
  void add_next_members(const Item& item, Items& next) const;
  int spaces_between() const;
  int spaces_after_separator() const;

  const Language& language_;
  std::vector<Node> nodes_;
  std::vector<State> table_;
  boost::unordered_flat_map<std::tuple<Phase, int, int, State>, State> states_;
  std::unordered_map<Items, int, boost::hash<Items>> item_list_ids_;
  std::vector<const Items*> item_lists_;
};

}  // namespace tenon::grammar
