#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "grammar/nfa.h"
#include "grammar/source.h"
#include "grammar/spellings.h"

namespace tenon::grammar {

using ValueId = int;
constexpr int kNoLimit = std::numeric_limits<int>::max();

// What a reply may be, with every schema, expression and list in it brought to one form. Whatever can be
// begun in it can be finished.
struct Language {
  struct Text {
    Nfa nfa;
    std::vector<int> shortest_ends;
    int longest_end = 0;         // of those that are finite
    std::vector<int> spellings;  // the first node for each of the automaton's sets
  };

  struct Member {
    ValueId key = 0;  // a string; unused in an array
    ValueId value = 0;
    // How many of an object's listed members from this one on are required.
    int required_from = 0;
  };

  // One way for a value to be.
  struct Shape {
    enum class Kind : uint8_t { kBare, kString, kArray, kObject };

    Kind kind = Kind::kBare;
    ValueId value = 0;
    std::shared_ptr<const Text> text;
    // Of its members, or the most of a text's characters.
    int least = 0;
    int most = kNoLimit;
    // The first `listed` come in order, each at most once. The others follow, any number of times.
    std::vector<Member> members;
    int listed = 0;

    int required_from(int index) const { return index < listed ? members[index].required_from : 0; }
    bool is_required(int index) const { return required_from(index) > required_from(index + 1); }
    bool has_others() const { return std::ssize(members) > listed; }
  };

  enum class Whitespace : uint8_t { kAny, kAfterSeparators, kAbsent };

  std::shared_ptr<const Text> add_text(Nfa nfa, bool in_json);
  ValueId add_value();
  void add_shape(Shape shape);
  // Once all shapes are added. A value that nothing satisfies is left with none.
  void drop_impossible_shapes();

  Whitespace whitespace = Whitespace::kAny;
  std::vector<Passage> passages;             // with ValueIds in their exits
  std::vector<std::string_view> delimiters;  // which values have in them, and which may be special tokens
  std::vector<std::vector<int>> shapes_of_value;
  std::vector<Shape> shapes;
  Spellings spellings;
};

}  // namespace tenon::grammar
