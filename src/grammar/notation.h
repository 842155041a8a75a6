#pragma once

#include <map>
#include <set>

#include "grammar/language.h"
#include "text/tools/parameter_types.h"

namespace tenon::grammar {

// Rewrites the JSON values of a language in the notations in which models write the arguments of calls. What
// it allows is read back, by the parsers of text/tools, as a value that the JSON allowed.
class Notations {
 public:
  using Notation = Format::Notation;

  explicit Notations(Language& language) : language_(language) {}

  // Before impossible shapes are dropped, since a notation cannot write every string.
  // `types` are those that the parser will go by.
  ValueId respell(ValueId object, Notation notation, const ParameterTypes& types);
  // After that. An automaton knows only JSON's punctuation, so members that have another become passages.
  // Throws GrammarError.
  void lay_out(ValueId respelt, Notation notation);

 private:
  using Shape = Language::Shape;
  using Text = std::shared_ptr<const Language::Text>;
  enum class Role : uint8_t { kArguments, kFirstKey, kLaterKey, kArgument, kInnerKey, kInner };

  // What may stand for a string: its text, unless that is excluded, with others around it. All are
  // expressions.
  struct Frame {
    std::string before;
    std::string excluded;
    std::string after;
    bool in_json = false;

    auto operator<=>(const Frame&) const = default;
  };

  // A value in one of its uses.
  struct Use {
    ValueId value = 0;
    Role role = Role::kInner;
    JsonTypes read_as = 0;  // for an argument between tags

    auto operator<=>(const Use&) const = default;
  };

  ValueId value_for(Use use);
  void add_shapes(Use use, ValueId to, const ParameterTypes& types);
  std::string name_of(ValueId key) const;
  std::vector<Frame> frames_for(Use use) const;
  Shape framed(const Shape& string, const Frame& frame);
  Shape with_python_words(Shape bare, bool keeps_json);
  const Nfa& texts_of(const std::string& expression, bool is_negated = false);

  std::vector<Passage::Exit> exits_into(const Shape& object, const std::vector<Passage::Exit>& ends);
  int passage_for_value(ValueId value, int next);
  int add_passage(Passage passage);

  Language& language_;
  Notation notation_ = Notation::kJson;
  std::map<Use, ValueId> values_;
  std::vector<std::pair<Use, ValueId>> unshaped_;
  std::map<ValueId, ValueId> later_keys_;  // for each key, the same with a separator before it
  std::set<int> closed_shapes_;            // those that include their closing tag
  std::map<std::pair<Text, Frame>, Text> framed_;
  std::map<std::pair<std::string, bool>, Nfa> expressions_;
};

}  // namespace tenon::grammar
