#pragma once

#include <functional>

#include "grammar/schema.h"

namespace tenon::grammar {

// Schemas that all apply to one value, with a branch taken at every choice. Only their own keywords are left
// to enforce.
struct Conjunction {
  Schemas members;
  Types types = kAnyType;
  NumberRange numbers;

  // Whether an object may have keys that no member lists.
  bool is_open() const;
};

// Writes schemas out as alternatives.
class Conjunctions {
 public:
  using Visit = std::function<void(const Conjunction&)>;

  explicit Conjunctions(SchemaStore& store) : store_(store) {}

  // A value satisfies all of `schemas` if and only if it satisfies one of those visited. Throws GrammarError
  // if they are too many.
  void for_each(const Schemas& schemas, const Visit& visit);

 private:
  struct Partial : Conjunction {
    std::vector<const Choice*> open_choices;
  };

  void add(const Schema* schema, Partial& partial);
  void branch_out(Partial partial, const Visit& visit);
  void exclude(const Schema* other, const Partial& taken, Partial& partial);
  const Conjunction& essentials_of(const Schema* schema);
  Types common_types(const Conjunction& a, const Conjunction& b, int depth);
  Conjunction property_of(const Conjunction& object, const std::string& name);

  SchemaStore& store_;
  std::map<const Schema*, Conjunction> essentials_;
  int branches_ = 0;
};

}  // namespace tenon::grammar
