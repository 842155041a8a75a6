#pragma once

#include "grammar/conjunctions.h"

namespace tenon::grammar {

// Adds the values of schemas to a language.
class SchemaShapes {
 public:
  SchemaShapes(SchemaStore& store, Language& language) : conjunctions_(store), language_(language) {}

  // Throws GrammarError.
  ValueId add(const Schema* schema);
  // Of a value that the language has dropped, the innermost schema that is to blame.
  std::string place_of_impossible(ValueId value) const;

 private:
  using Text = std::shared_ptr<const Language::Text>;
  // Some keys that no schema lists by name, and the patterns that they all match.
  struct KeyClass {
    Nfa keys;
    std::set<const Nfa*> matches;
  };

  ValueId value_of(const Schemas& schemas);
  ValueId key_named(const std::string& name);
  void add_shapes(const Conjunction& conjunction, ValueId value);
  Language::Shape number_shape(const Conjunction& conjunction);
  Language::Shape string_shape(const Conjunction& conjunction, const Nfa* within = nullptr);
  Language::Shape array_shape(const Conjunction& conjunction);
  Language::Shape object_shape(const Conjunction& conjunction);
  void add_other_members(const Conjunction& conjunction, const std::vector<std::string>& listed,
                         const std::vector<Conjunction>& key_rules, Language::Shape& shape);

  Conjunctions conjunctions_;
  Language& language_;
  std::map<Schemas, ValueId> values_;
  std::vector<std::pair<Schemas, ValueId>> unshaped_;
  std::map<std::string, ValueId> keys_;
  std::map<Types, Text> words_;
  std::map<std::pair<NumberRange, bool>, Text> numbers_;
  std::map<std::pair<std::vector<Pattern>, int>, Text> strings_;  // by patterns and least length
};

}  // namespace tenon::grammar
