#include "grammar/automaton.h"

#include <algorithm>

namespace tenon::grammar {
namespace {

using Kind = Language::Shape::Kind;
using Whitespace = Language::Whitespace;

constexpr int kBytes = 256;
// Enough to indent deeply. With no limit, a model that is at a loss writes white space until it is cut off.
constexpr int kMaxSpaces = 32;
// Where JSON may have none, a model still sets its markers off with a blank line.
constexpr int kSpacesAroundMarkers = 2;
constexpr int kOneSpace = -1;  // which must come
// Each step saves the whole stack. Readers of JSON stop at about this depth too.
constexpr int kMaxDepth = 512;

}  // namespace

Automaton::Automaton(const Language& language) : language_(language), nodes_(1), table_(kBytes, kUnknown) {
  item_lists_.push_back(&item_list_ids_.try_emplace({}, 0).first->first);
}

Automaton::State Automaton::state_of(Phase phase, Items items, State below, int spaces) {
  if (items.empty()) return kDead;
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  items.shrink_to_fit();
  const auto [list, is_new] =
      item_list_ids_.try_emplace(std::move(items), static_cast<int>(item_lists_.size()));
  if (is_new) item_lists_.push_back(&list->first);
  return state_of({phase, spaces, list->second, below});
}

Automaton::State Automaton::state_of(Node node) {
  const auto [entry, is_new] = states_.try_emplace({node.phase, node.spaces, node.items, node.below},
                                                   static_cast<State>(nodes_.size()));
  if (is_new)
    nodes_.push_back({node.phase, node.spaces, node.items, node.below, nodes_[node.below].depth + 1});
  return entry->second;
}

Automaton::State Automaton::either(const std::vector<State>& states) {
  Items items;
  for (const State state : states) {
    if (state != kDead) items.push_back({.index = state});
  }
  return items.size() == 1 ? items.front().index : state_of(Phase::kEither, std::move(items));
}

Automaton::State Automaton::only_markers(State state) {
  const Node node = nodes_[state];
  if (node.phase == Phase::kInText && shape_of(items_of(node).front()).kind == Kind::kBare)
    return only_markers(end_text(node));
  if (node.phase != Phase::kEither) return node.phase == Phase::kPassage ? state : kDead;
  std::vector<State> states;
  for (const Item& item : items_of(node)) states.push_back(only_markers(item.index));
  return either(states);
}

void Automaton::save(State state, Saved& saved) const {
  const Node& node = nodes_[state];
  saved.insert(saved.end(),
               {static_cast<int>(node.phase), node.spaces, static_cast<int>(items_of(node).size())});
  for (const Item& item : items_of(node)) {
    if (node.phase == Phase::kEither) {
      save(item.index, saved);
    } else {
      saved.insert(saved.end(), {item.shape, item.index, item.count, item.spelling});
    }
  }
  if (state != kDead) save(node.below, saved);
}

Automaton::State Automaton::take_state(std::span<const int>& saved) {
  const auto take = [&] { return std::exchange(saved, saved.subspan(1)).front(); };
  const auto phase = static_cast<Phase>(take());
  const int spaces = take();
  Items items(take());
  for (Item& item : items)
    item = phase == Phase::kEither ? Item{.index = take_state(saved)} : Item{take(), take(), take(), take()};
  return items.empty() ? kDead : state_of(phase, std::move(items), take_state(saved), spaces);
}

Automaton::State Automaton::alike_for(State state, int bytes) {
  const Node node = nodes_[state];
  if (node.phase != Phase::kEither && node.phase != Phase::kInText) return state;
  Items items = items_of(node);
  for (Item& item : items) {
    if (node.phase == Phase::kEither) {
      item.index = alike_for(item.index, bytes);
    } else if (item.count > bytes + shape_of(item).text->longest_end) {
      item.count = kNoLimit;
    }
  }
  return state_of(node.phase, std::move(items), node.below);
}

bool Automaton::may_end(State state) {
  const Node node = nodes_[state];
  const Items& items = items_of(node);
  switch (node.phase) {
    case Phase::kEither:
      return std::ranges::any_of(items, [&](const Item& item) { return may_end(item.index); });
    case Phase::kPassage:
    case Phase::kAnyText:
      return items.front().index < 0 && language_.passages[items.front().shape].may_end;
    case Phase::kInText:
      return shape_of(items.front()).kind == Kind::kBare && may_end(end_text(node));
    default:
      return false;
  }
}

Automaton::State Automaton::add_transition(State state, uint8_t byte) {
  const State after = find_next(nodes_[state], byte);
  if (nodes_[state].row == 0) {
    nodes_[state].row = static_cast<int>(table_.size());
    table_.resize(table_.size() + kBytes, kUnknown);
  }
  return table_[nodes_[state].row + byte] = after;
}

Automaton::State Automaton::find_next(Node node, uint8_t byte) {
  if (node.spaces == kOneSpace)
    return byte == ' ' ? state_of({node.phase, 0, node.items, node.below}) : kDead;
  if (node.spaces > 0 && (byte == ' ' || byte == '\n'))
    return state_of({node.phase, node.spaces - 1, node.items, node.below});
  switch (node.phase) {
    case Phase::kEither: {
      std::vector<State> states;
      for (const Item& item : items_of(node)) states.push_back(next(item.index, byte));
      return either(states);
    }
    case Phase::kPassage:
    case Phase::kAnyText:
      return next_in_passage(node, byte);
    case Phase::kBeforeValue:
      return begin_value(node, byte);
    case Phase::kInText:
      return next_in_text(node, byte);
    case Phase::kOpened:
    case Phase::kAfterKey:
    case Phase::kAfterMember:
      return next_between_members(node, byte);
    default:
      return kDead;
  }
}

Automaton::State Automaton::enter_passage(int passage) {
  const auto& [filling, may_end_here, exits] = language_.passages[passage];
  const int spaces =
      filling == Passage::Filling::kSpaces ? std::max(spaces_between(), kSpacesAroundMarkers) : 0;
  std::vector<State> states;
  for (const auto& [marker, value, following] : exits) {
    if (marker.empty()) states.push_back(expect({value}, state_of(Phase::kInExit, {{following}}), spaces));
  }
  if (may_end_here || states.size() < exits.size()) {
    const Phase phase = filling == Passage::Filling::kAnyText ? Phase::kAnyText : Phase::kPassage;
    states.push_back(state_of(phase, {{passage, -1}}, kDead, spaces));
  }
  return either(states);
}

Automaton::State Automaton::next_in_passage(const Node& node, uint8_t byte) {
  const int passage = items_of(node).front().shape;
  const std::vector<Passage::Exit>& exits = language_.passages[passage].exits;
  Items begun;
  for (const Item& item : items_of(node)) {
    if (item.index >= 0) begun.push_back(item);
    for (int exit = 0; item.index < 0 && exit < std::ssize(exits); ++exit) begun.push_back({passage, exit});
  }
  Items items;
  if (node.phase == Phase::kAnyText) items.push_back({passage, -1});
  std::vector<State> states;
  for (Item item : begun) {
    const std::string& marker = exits[item.index].marker;
    if (marker.empty() || static_cast<uint8_t>(marker[item.count]) != byte) continue;
    if (++item.count < std::ssize(marker)) {
      items.push_back(item);
      continue;
    }
    states.push_back(enter_passage(exits[item.index].next));
    if (node.phase == Phase::kAnyText) return states.back();
  }
  // One marker may begin with another, as the names of tools do.
  states.push_back(state_of(node.phase, std::move(items)));
  return either(states);
}

Automaton::State Automaton::expect(const std::vector<ValueId>& values, State below, int spaces) {
  Items items;
  for (const ValueId value : values) {
    for (const int shape : language_.shapes_of_value[value])
      items.push_back({shape, Nfa::kStart, language_.shapes[shape].most});
  }
  // A regular expression may match no text at all, so it cannot wait for its first byte.
  const bool is_bare =
      std::ranges::all_of(items, [&](const Item& item) { return shape_of(item).kind == Kind::kBare; });
  return is_bare && spaces == 0 ? in_text(items, below)
                                : state_of(Phase::kBeforeValue, std::move(items), below, spaces);
}

Automaton::State Automaton::begin_value(const Node& node, uint8_t byte) {
  const Kind kind = byte == '"'   ? Kind::kString
                    : byte == '[' ? Kind::kArray
                    : byte == '{' ? Kind::kObject
                                  : Kind::kBare;
  Items items;
  std::ranges::copy_if(items_of(node), std::back_inserter(items),
                       [&](const Item& item) { return shape_of(item).kind == kind; });
  if (kind == Kind::kString) return in_text(items, node.below);
  if (kind == Kind::kBare) return next(in_text(items, node.below), byte);
  if (node.depth > kMaxDepth) return kDead;
  for (Item& item : items) item = {item.shape, -1};
  return state_of(Phase::kOpened, std::move(items), node.below, spaces_between());
}

Automaton::State Automaton::end_value(const Items& finished, State below) {
  if (finished.empty()) return kDead;
  const Node outer = nodes_[below];
  if (outer.phase == Phase::kInExit) return enter_passage(items_of(outer).front().shape);
  std::vector<ValueId> values;
  for (const Item& item : finished) values.push_back(shape_of(item).value);
  std::ranges::sort(values);
  const bool is_key = outer.phase == Phase::kInKey;
  Items items;
  for (const Item& item : items_of(outer)) {
    const Language::Member& member = shape_of(item).members[item.index];
    if (std::ranges::binary_search(values, is_key ? member.key : member.value)) items.push_back(item);
  }
  return state_of(is_key ? Phase::kAfterKey : Phase::kAfterMember, std::move(items), outer.below,
                  spaces_between());
}

// Follows the edges that read nothing, and keeps the states from which the text can still end in time.
Automaton::State Automaton::in_text(const Items& items, State below) {
  Items kept;
  std::map<std::pair<int, int>, std::vector<int>> between_characters;  // by shape and count
  for (const Item& item : items) {
    if (item.spelling != Spellings::kSpelt) {
      kept.push_back(item);
    } else {
      between_characters[{item.shape, item.count}].push_back(item.index);
    }
  }
  for (auto& [whose, states] : between_characters) {
    const Language::Text& text = *language_.shapes[whose.first].text;
    text.nfa.close(states);
    for (const int state : states) {
      const bool reads =
          std::ranges::any_of(text.nfa.edges(state), [](Nfa::Edge edge) { return edge.label >= 0; });
      if (reads || state == Nfa::kAccept) kept.push_back({whose.first, state, whose.second});
    }
  }
  std::erase_if(kept, [&](const Item& item) {
    return shape_of(item).text->shortest_ends[item.index] > std::min(item.count, Nfa::kUnreachable - 1);
  });
  return state_of(Phase::kInText, std::move(kept), below);
}

Automaton::State Automaton::next_in_text(const Node& node, uint8_t byte) {
  Items items;
  const auto spell = [&](Item item, int spelling) {
    for (const auto [first, last, to] : language_.spellings.edges(spelling)) {
      item.spelling = to;
      if (byte >= first && byte <= last) items.push_back(item);
    }
  };
  for (const Item& item : items_of(node)) {
    if (item.spelling != Spellings::kSpelt) {
      spell(item, item.spelling);
      continue;
    }
    const Language::Text& text = *shape_of(item).text;
    const int left = item.count == kNoLimit ? kNoLimit : item.count - 1;
    for (const auto [label, to] : text.nfa.edges(item.index)) {
      if (label >= 0) spell({item.shape, to, left}, text.spellings[label]);
    }
  }
  if (const State further = in_text(items, node.below); further != kDead) return further;
  if (shape_of(items_of(node).front()).kind == Kind::kBare) return next(end_text(node), byte);
  return byte == '"' ? end_text(node) : kDead;
}

Automaton::State Automaton::end_text(const Node& node) {
  Items finished;
  std::ranges::copy_if(items_of(node), std::back_inserter(finished), [](const Item& item) {
    return item.index == Nfa::kAccept && item.spelling == Spellings::kSpelt;
  });
  return end_value(finished, node.below);
}

Automaton::State Automaton::next_between_members(const Node& node, uint8_t byte) {
  const Items& items = items_of(node);
  if (node.phase == Phase::kAfterKey) {
    if (byte != ':') return kDead;
    std::vector<ValueId> values;
    for (const Item& item : items) values.push_back(shape_of(item).members[item.index].value);
    return expect(values, state_of({Phase::kInMember, 0, node.items, node.below}), spaces_after_separator());
  }
  if (byte == (shape_of(items.front()).kind == Kind::kArray ? uint8_t{']'} : uint8_t{'}'})) {
    Items finished;
    std::ranges::copy_if(items, std::back_inserter(finished), [&](const Item& item) {
      return item.count >= shape_of(item).least && shape_of(item).required_from(item.index + 1) == 0;
    });
    return end_value(finished, node.below);
  }
  if (node.phase == Phase::kOpened) return next(begin_member(node, 0), byte);
  return byte == ',' ? begin_member(node, spaces_after_separator()) : kDead;
}

Automaton::State Automaton::begin_member(const Node& node, int spaces) {
  const bool in_array = shape_of(items_of(node).front()).kind == Kind::kArray;
  Items items;
  for (const Item& item : items_of(node)) add_next_members(item, items);
  std::vector<ValueId> values;
  for (const Item& item : items) {
    const Language::Member& member = shape_of(item).members[item.index];
    values.push_back(in_array ? member.value : member.key);
  }
  return expect(values, state_of(in_array ? Phase::kInMember : Phase::kInKey, std::move(items), node.below),
                spaces);
}

// Those after which the counts can still be met.
void Automaton::add_next_members(const Item& item, Items& next) const {
  const Language::Shape& shape = shape_of(item);
  // Past the least, only a most needs the count.
  const int count = shape.most == kNoLimit ? std::min(item.count + 1, shape.least) : item.count + 1;
  for (int index = std::min(item.index + 1, shape.listed); index < std::ssize(shape.members); ++index) {
    if (!shape.has_others() && item.count + shape.listed - index < shape.least) return;
    if (shape.required_from(index + 1) <= shape.most - count) next.push_back({item.shape, index, count});
    if (shape.kind == Kind::kArray || shape.is_required(index)) return;
  }
}

int Automaton::spaces_between() const { return language_.whitespace == Whitespace::kAny ? kMaxSpaces : 0; }

int Automaton::spaces_after_separator() const {
  return language_.whitespace == Whitespace::kAfterSeparators ? kOneSpace : spaces_between();
}

}  // namespace tenon::grammar
