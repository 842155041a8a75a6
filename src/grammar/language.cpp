#include "grammar/language.h"

#include <algorithm>
#include <ranges>

namespace tenon::grammar {
namespace {

using Shape = Language::Shape;

// Takes out the members that cannot be written, and returns whether the shape still can.
template <typename IsPossible>
bool narrow(Shape& shape, const IsPossible& is_possible) {
  if (shape.text)
    return shape.text->shortest_ends[Nfa::kStart] <= std::min(shape.most, Nfa::kUnreachable - 1);
  const bool is_array = shape.kind == Shape::Kind::kArray;
  std::vector<Language::Member> kept;
  int listed = 0;
  for (int index = 0; index < std::ssize(shape.members); ++index) {
    const Language::Member member = shape.members[index];
    if (is_possible(member.value) && (is_array || is_possible(member.key))) {
      kept.push_back(member);
      listed += index < shape.listed ? 1 : 0;
    } else if (shape.is_required(index)) {
      return false;
    } else if (is_array) {
      break;
    }
  }
  shape.members = std::move(kept);
  shape.listed = listed;
  return std::max(shape.least, shape.required_from(0)) <= shape.most &&
         (shape.has_others() || listed >= shape.least);
}

}  // namespace

std::shared_ptr<const Language::Text> Language::add_text(Nfa nfa, bool in_json) {
  Text text{.shortest_ends = nfa.shortest_ends()};
  for (const int length : text.shortest_ends) {
    if (length != Nfa::kUnreachable) text.longest_end = std::max(text.longest_end, length);
  }
  for (const CharSet& set : nfa.sets()) text.spellings.push_back(spellings.add(set, in_json));
  text.nfa = std::move(nfa);
  return std::make_shared<const Text>(std::move(text));
}

ValueId Language::add_value() {
  shapes_of_value.emplace_back();
  return static_cast<ValueId>(shapes_of_value.size()) - 1;
}

void Language::add_shape(Shape shape) {
  shapes_of_value[shape.value].push_back(static_cast<int>(shapes.size()));
  shapes.push_back(std::move(shape));
}

// In rounds, from the innermost values outwards, so that one that must contain itself is never reached.
void Language::drop_impossible_shapes() {
  std::vector<bool> possible(shapes_of_value.size());
  const auto is_possible = [&](ValueId value) -> bool { return possible[value]; };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Shape& shape : std::views::reverse(shapes)) {
      if (possible[shape.value]) continue;
      Shape copy = shape;
      if (narrow(copy, is_possible)) possible[shape.value] = has_grown = true;
    }
  }
  for (std::vector<int>& own : shapes_of_value)
    std::erase_if(own, [&](int shape) { return !narrow(shapes[shape], is_possible); });
}

}  // namespace tenon::grammar
